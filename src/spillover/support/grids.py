"""Specs with a list of values for a setting, such as `dim:p=[0.3,0.7]`."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from spillover.support.errors import InputError

_GRID = re.compile(r"(?<=[:,])\s*([\w.]+)\s*=\s*\[([^][]*)\]")
_MOST = 1000


def expanded(named: Mapping[str, Any]) -> dict[str, Any]:
    """One entry for each value, or for each combination of several lists' values."""
    found: dict[str, Any] = {}
    for name, spec in named.items():
        for own_name, own in _each(name, spec) if isinstance(spec, str) else [(name, spec)]:
            if (earlier := found.setdefault(own_name, own)) is not own and earlier != own:
                raise InputError(f"Two different entries are both called {own_name!r}. Rename one.")
    return found


def _each(name: str, spec: str) -> Iterator[tuple[str, str]]:
    grids = [(match[1], _values(match[2], spec)) for match in _GRID.finditer(spec)]
    if (count := math.prod(len(values) for _, values in grids)) > _MOST:
        raise InputError(f"{spec!r} has {count:,} combinations, above the limit of {_MOST:,}.")
    for chosen in product(*([f"{key}={value}" for value in values] for key, values in grids)):
        # A name that was given to the grid has no lists of its own.
        is_plain = len(_GRID.findall(name)) != len(grids)
        yield (
            f"{name}:{','.join(chosen)}" if is_plain and grids else _filled(name, chosen),
            _filled(spec, chosen),
        )


def _values(text: str, spec: str) -> list[str]:
    closed_up = re.sub(r"\s*/\s*", "/", text)
    if not (values := re.findall(r"""[^,;\s'"]+""", closed_up)):
        raise InputError(f"In {spec!r}, a list is empty. Write its values, as in p=[0.3,0.7].")
    return values


def _filled(text: str, chosen: tuple[str, ...]) -> str:
    waiting = iter(chosen)
    return _GRID.sub(lambda match: next(waiting, match[0]), text)
