"""How numbers and names are spelled, in every format."""

import math
import re
import unicodedata
from collections.abc import Sequence

MISSING = "–"
_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_MOST_NAMES_LISTED = 4


def visible(text: str) -> str:
    """`text` with control characters spelled out, so that no display obeys them."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE else char for char in text
    )


def wrapped(text: str, width: int) -> list[str]:
    """`text` in lines of at most `width`, broken after a space or punctuation where possible."""
    lines = [""]
    # A point between two digits is part of a number.
    for piece in re.findall(rf"(?:[^ _.,:/+-]|(?<=\d)\.(?=\d)){{0,{width - 1}}}.", visible(text)):
        if len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def number(value: float, spec: str) -> str:
    return MISSING if math.isnan(value) else format(value, spec).replace("-", "−")


def percent(rate: float) -> str:
    return number(100 * rate, ".1f")


def points(difference: float) -> str:
    return number(100 * difference, "+z.1f").replace("+0.0", "0.0")


def interval(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"{percent(low)}–{percent(high)}"


def signed_interval(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"{points(low)} to {points(high)}"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def listed(names: Sequence[str], most: int = _MOST_NAMES_LISTED) -> str:
    """`a, b and c`, or `a, b, c and 7 more`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
