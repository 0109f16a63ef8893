"""Reusing the memory of freed tensors, which glibc would give back and then fault in again."""

import ctypes
import platform
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -2, -3, -4
_KEEPING = {_TRIM_THRESHOLD: 2**30, _TOP_PAD: 2**27, _MMAP_MAX: 0}
# Options cannot be read. These are the defaults, with the two thresholds where glibc itself moves
# them once large blocks have been freed.
_USUAL = {_TRIM_THRESHOLD: 2**26, _TOP_PAD: 2**17, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_lock = threading.Lock()
_users = 0


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """The options are the whole process's, so they last until the last user leaves."""
    _join(1)
    try:
        yield
    finally:
        _join(-1)


def give_back_freed_memory() -> None:
    """For when the work changes. Other threads could not reuse what this one has freed."""
    if _libc:
        _libc.malloc_trim(0)


def _join(users: int) -> None:
    global _users
    with _lock:
        _users += users
        _set(_KEEPING if _users else _USUAL)


def _set(options: Mapping[int, int]) -> None:
    if _libc:
        for option, value in options.items():
            _libc.mallopt(option, value)
