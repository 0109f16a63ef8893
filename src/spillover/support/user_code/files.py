"""Which files are the user's own, and which of them a block of code reads."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import current_thread, get_ident
from typing import Any

from spillover.support.storage import digest

LIBRARY_FOLDERS = tuple(
    folder + os.sep
    for folder in (
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        str(Path(__file__).parents[2]),
        "/proc",
        "/sys",
        "/dev",
    )
)
LANE = "lane"
"""How the names of the threads begin that run a model on parts of a batch."""
_NUMBA_CACHES = (".nbi", ".nbc")
_watchers: dict[int, set[str]] = {}
"""The files opened so far, by the thread that is being watched."""


@cache
def _watch_opens() -> None:
    def record(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watchers and not isinstance(arguments[0], int):
            path, _, flags = arguments
            # A lane works for another thread. Any other may be reading images ahead.
            is_lane = current_thread().name.startswith(LANE)
            for thread, opened in list(_watchers.items()):
                if (is_lane or thread == get_ident()) and not flags & (os.O_WRONLY | os.O_RDWR):
                    opened.add(os.fsdecode(path))

    sys.addaudithook(record)


@contextmanager
def files_read() -> Iterator[dict[str, str]]:
    """Yield a dict that, after the block, has a hash of each of the user's files that it read.

    Its keys are hashes of the paths, so that it can be stored.
    """
    _watch_opens()
    digests: dict[str, str] = {}
    outer = _watchers.get(get_ident())
    _watchers[get_ident()] = set()
    try:
        yield digests
    finally:
        opened = _watchers.pop(get_ident())
        if outer is not None:
            _watchers[get_ident()] = outer | opened
    for path in sorted({_source_of(Path(name).absolute()) for name in opened}):
        # Numba opens sources by relative paths as it compiles.
        ours = os.path.normpath(path).startswith(LIBRARY_FOLDERS) or path.suffix in _NUMBA_CACHES
        if path.is_file() and not ours:
            digests[digest(os.fsencode(path))] = digest(path.read_bytes())


def _source_of(path: Path) -> Path:
    """An import reads either a module or its compiled form, which must count as the same."""
    if path.parent.name != "__pycache__" or path.suffix != ".pyc":
        return path
    return path.parent.with_name(path.name.partition(".")[0] + ".py")
