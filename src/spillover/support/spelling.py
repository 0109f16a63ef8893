"""Telling one number from a list, where `/` may join either."""

import re
from fractions import Fraction
from typing import Any

ONE_NUMBER = "one number, such as 0.5, 1/3 or 16/255"

_DECIMAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
# Nobody lists a value beside the pixels' range, and 1/3 is a third.
_PLAIN_FRACTION = re.compile(rf"{_DECIMAL}/(?:25[56](?:\.0*)?|127\.5)|[-+]?1/(?:[2-9]|[1-9]\d+)")
_FRACTION = re.compile(f"({_DECIMAL})/({_DECIMAL})")
_LONGEST_FRACTION = 64


def _closed_up(text: str) -> str:
    return "/".join(side.strip() for side in text.split("/"))


def is_plain_fraction(text: str) -> bool:
    """Whether it is over 255 or under a 1, so that nobody would mean it as a list."""
    return bool(_PLAIN_FRACTION.fullmatch(_closed_up(text)))


def is_over_whole(text: str, least: int) -> bool:
    """Whether it is a number, other than zero, over a whole number of at least `least`."""
    sides = _sides(text)
    return bool(sides and sides[0] and sides[1].denominator == 1 and sides[1] >= least)


def is_improper_fraction(text: str) -> bool:
    """Whether it is like 3/2: in lowest terms, and falling where a list would rise."""
    sides = _sides(text)
    return bool(sides and (sides[0] / sides[1]).denominator == sides[1] and sides[0] > sides[1] > 1)


def _sides(text: str) -> tuple[Fraction, Fraction] | None:
    found = len(text) <= _LONGEST_FRACTION and _FRACTION.fullmatch(_closed_up(text))
    return (Fraction(found[1]), Fraction(found[2])) if found and float(found[2]) else None


def parse_number(value: Any) -> Any:
    """Read `16/255` or `2/3` as a float; leave anything without a `/` to the field's own type.

    The caller has ruled out that it is a list.
    """
    if not isinstance(value, str) or "/" not in value:
        return value
    if sides := _sides(value):
        return float(sides[0] / sides[1])
    raise ValueError(f"it should be {ONE_NUMBER}")


def listed(text: str) -> list[str]:
    """The values in `text`, as a list in any spelling. A `/` parts them if nothing else does."""
    values = re.findall(r"""[^][(){}'",;|\s]+""", _closed_up(text))
    return values[0].split("/") if len(values) == 1 else values
