"""Telling one number from a list, where `/` may join either."""

import math
import re
from fractions import Fraction
from typing import Any

_DECIMAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
# Nobody lists a value beside the pixels' range, and 1/3 is a third.
_PLAIN_FRACTION = re.compile(rf"{_DECIMAL}/(?:25[56](?:\.0*)?|127\.5)|[-+]?1/(?:[2-9]|[1-9]\d+)")
_WHOLE_FRACTION = re.compile(r"([-+]?[1-9]\d*)/([2-9]|[1-9]\d+)")
_LONGEST_FRACTION = 64


def _closed_up(text: str) -> str:
    return "/".join(side.strip() for side in text.split("/"))


def is_plain_fraction(text: str) -> bool:
    """Whether it is over 255 or under a 1, so that nobody would mean it as a list."""
    return bool(_PLAIN_FRACTION.fullmatch(_closed_up(text)))


def parse_number(value: Any) -> Any:
    """Read `16/255` or `2/3` as a float; leave anything without a `/` to the field's own type."""
    if not isinstance(value, str) or "/" not in value:
        return value
    if len(value) <= _LONGEST_FRACTION:
        whole = _WHOLE_FRACTION.fullmatch(_closed_up(value))
        if is_plain_fraction(value) or (whole and math.gcd(int(whole[1]), int(whole[2])) == 1):
            numerator, denominator = map(Fraction, value.split("/"))
            return float(numerator / denominator)
    raise ValueError("it should be one number, such as 0.5, 1/3 or 16/255")


def listed(text: str) -> list[str]:
    """The values in `text`, as a list in any spelling. A `/` parts them if nothing else does."""
    values = re.findall(r"""[^][(){}'",;|\s]+""", _closed_up(text))
    return values[0].split("/") if len(values) == 1 else values
