"""Reading ε as people type it."""

import math
from typing import Any

from spillover.support.errors import InputError
from spillover.support.spelling import (
    is_improper_fraction,
    is_over_whole,
    is_plain_fraction,
    listed,
    parse_number,
)
from spillover.threats.catalogue import PATCH, threat_of

_LEVEL_TOLERANCE = 0.05


def eps_and_norm(eps: Any, norm: str | None, patch: Any) -> tuple[Any, str]:
    """`patch` is short for a budget in the norm of that name."""
    if patch is None:
        return eps, norm or "linf"
    if eps is not None or norm not in (None, PATCH):
        raise InputError("--patch takes the place of --eps and --norm. Leave those out.")
    return patch, PATCH


def parse_eps(eps: float | str, norm: str) -> float:
    """A budget with pixels in [0, 1]."""
    if not threat_of(norm).is_ball:
        return _share(eps)
    if isinstance(eps, str) and len(listed(eps)) > 1 and not _is_fraction(eps):
        raise InputError(
            f"ε is one positive number, and {eps!r} reads as a list. For several budgets, repeat "
            "the option, as in --eps 4/255 --eps 8/255. Write a fraction over 255, or as a decimal."
        )
    try:
        value = float(parse_number(eps))
    except (ValueError, TypeError):
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"ε must be a positive number such as 16/255 or 0.0627, not {eps!r}.")
    if threat_of(norm).each_pixel and value >= 1:
        fix = f"{value:g}/255" if value < 255 else "a fraction such as 16/255"
        raise InputError(f"An L∞ ε of {eps} covers the whole pixel range, [0, 1]. Write {fix}.")
    return value


def _share(given: float | str) -> float:
    text = str(given).strip()
    try:
        value = float(parse_number(text.removesuffix("%"))) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not 0 < value < 1:
        raise InputError(f"A patch is one share of the image, such as 0.05 or 5%, not {given!r}.")
    return value


def _is_fraction(eps: str) -> bool:
    """Nobody lists a budget of 100, as a length or in levels."""
    return is_plain_fraction(eps) or is_over_whole(eps, 100) or is_improper_fraction(eps)


def eps_in_8_bits(eps: float | str, norm: str) -> float:
    """The budget that 8-bit images can use: under L∞, a whole number of levels."""
    value = parse_eps(eps, norm)
    levels = math.floor(value * 255 + _LEVEL_TOLERANCE + 1e-9)
    if levels < 1 and threat_of(norm).is_ball:
        raise InputError(
            f"An ε of {eps} is less than one 8-bit level, so no pixel could change. "
            "Use 1/255 or more."
        )
    return levels / 255 if threat_of(norm).each_pixel else value


def is_rounded_down(eps: float | str, norm: str) -> bool:
    """Whether 8-bit images can use less of the budget than was asked for."""
    return 255 * (parse_eps(eps, norm) - eps_in_8_bits(eps, norm)) > _LEVEL_TOLERANCE


def spell_eps(eps: float, norm: str) -> str:
    return f"{round(eps * 255)}/255" if threat_of(norm).each_pixel else repr(eps)


def stated(eps: float, norm: str) -> str:
    """Such as "ε = 16/255"."""
    return f"{threat_of(norm).symbol} = {budget(eps, norm)}"


def budget(eps: float, norm: str) -> str:
    if not threat_of(norm).is_ball:
        return f"{100 * eps:.4g}%"
    return f"{eps * 255:.4g}/255" if threat_of(norm).each_pixel else f"{eps:.4g}"
