"""Numba's compiler, with its cache on disk wherever there is a place for one."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `njit`. The function releases the GIL."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            # Neither the package nor the user's cache can be written: each process compiles anew.
            return njit(nogil=True, **options)(function)

    return decorate
