"""Reusing the memory of freed tensors, which glibc would give back and then fault in again.

No malloc option is set, since the caller's own could not be read and put back. glibc gives back
only the top of a heap, so one block is held there, above room that costs nothing until it is used.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Once a block of up to 32 MiB has been freed, glibc serves that size from its heaps, unless the
# user has set options.
_BLOCK = 31 * 2**20
_BLOCKS = 32

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
if _libc:
    _libc.malloc.argtypes, _libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    _libc.free.argtypes, _libc.free.restype = [ctypes.c_void_p], None


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """For the calling thread, since each thread has its own heaps."""
    if not _libc:
        yield
        return
    _libc.free(_libc.malloc(_BLOCK))
    *room, lid = [_libc.malloc(_BLOCK) for _ in range(_BLOCKS)]
    for block in room:
        _libc.free(block)
    try:
        yield
    finally:
        _libc.free(lid)


def give_back_freed_memory() -> None:
    """For when the work changes. Other threads could not reuse what this one has freed."""
    if _libc:
        _libc.malloc_trim(0)
