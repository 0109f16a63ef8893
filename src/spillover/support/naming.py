"""Lists of models and attacks as callers give them, and a name for each."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain, count
from typing import Any

from spillover.support.errors import InputError


def as_list(value: Any) -> Any:
    """One value stands for a list of one, and None for an empty list."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "__array__"):
        value = value.tolist()
    if isinstance(value, list | tuple | range | Mapping):
        return value
    return [] if value is None else [value]


def by_name(
    given: Mapping[str, Any] | Iterable[Any], beside: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """A spec is its own name. Objects take their class's, numbered to differ from all others."""
    named: dict[str, Any] = {}
    for item in given.items() if isinstance(given, Mapping) else given:
        name, value = item if isinstance(item, tuple) else (None, item)
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        taken = {**beside, **named}
        if name is None:
            name = next(name for name in _candidates(value) if _same(taken.get(name, value), value))
        if not _same(taken.get(name, value), value):
            raise InputError(f"Two different models are both called {name!r}. Rename one.")
        if not name.strip():
            raise InputError("A model or an attack has an empty name. Remove it or name it.")
        named[name] = value
    return named


def _candidates(value: Any) -> Iterable[str]:
    plain = value if isinstance(value, str) else getattr(value, "__name__", type(value).__name__)
    return chain([plain], (f"{plain} {number}" for number in count(2)))


def _same(first: Any, second: Any) -> bool:
    return first is second or (isinstance(first, str) and first == second)
