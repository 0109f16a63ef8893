"""Reading ε as people type it."""

import math

from spillover.support.errors import InputError
from spillover.support.spelling import (
    is_improper_fraction,
    is_over_whole,
    is_plain_fraction,
    listed,
    parse_number,
)
from spillover.threats.catalogue import threat_of

_LEVEL_TOLERANCE = 0.05


def parse_eps(eps: float | str, norm: str) -> float:
    """A budget with pixels in [0, 1]."""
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


def _is_fraction(eps: str) -> bool:
    """Nobody lists a budget of 100, as a length or in levels."""
    return is_plain_fraction(eps) or is_over_whole(eps, 100) or is_improper_fraction(eps)


def eps_in_8_bits(eps: float | str, norm: str) -> float:
    """The budget that 8-bit images can use: under L∞, a whole number of levels."""
    value = parse_eps(eps, norm)
    levels = math.floor(value * 255 + _LEVEL_TOLERANCE + 1e-9)
    if levels < 1:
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


def budget(eps: float, norm: str) -> str:
    return f"{eps * 255:.4g}/255" if threat_of(norm).each_pixel else f"{eps:.4g}"
