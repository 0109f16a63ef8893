"""Who may write to a run folder: one process at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from spillover.study.store.folder import RunFolder
from spillover.support.errors import InputError
from spillover.support.storage import ANSWERS_FOLDER, PARTIAL_SUFFIX, remove_partial_files

_LOCK = ".lock"


@contextmanager
def locked(folder: RunFolder) -> Iterator[None]:
    """Hold the folder, which must be new, empty or a run's. An unused new one is removed again."""
    path = folder.path
    if path.exists() and not folder.manifest_file.exists():
        if not path.is_dir() or any(_is_content(file.name) for file in path.iterdir()):
            raise InputError(
                f"{path} already exists and is not a run folder. Choose another --out."
            )
    elif path.exists():
        folder.read_manifest()
    new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is running in {path}. Wait for it, or choose another --out."
        ) from None
    with lock:
        try:
            remove_partial_files(path)
            yield
        finally:
            if new and [file.name for file in path.iterdir()] == [_LOCK]:
                with suppress(OSError):
                    (path / _LOCK).unlink()
                    path.rmdir()


def _is_content(name: str) -> bool:
    return name not in (_LOCK, ".DS_Store", ANSWERS_FOLDER) and not name.endswith(PARTIAL_SUFFIX)
