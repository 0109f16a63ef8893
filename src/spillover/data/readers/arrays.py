"""What the readers of npy and npz files share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Any

from numpy.typing import NDArray

from spillover.data.labels import MOST_CLASSES
from spillover.support.errors import InputError, describe


@contextmanager
def reading_arrays(path: Path, writer: str) -> Iterator[None]:
    """Whatever fails in the block is blamed on the file."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except MemoryError:
        raise InputError(
            f"{path} does not fit in memory. Give its arrays as npy files, which stay on disk."
        ) from None
    except Exception as error:  # Damaged headers and archives raise many types.
        raise InputError(
            f"{path} cannot be read ({shorten(describe(error), 200)}). Save it again with "
            f"{writer}, as numbers or strings only: Python objects are never unpickled."
        ) from error


def class_names_in(array: NDArray[Any] | None, path: Path) -> list[str] | None:
    if array is None:
        return None
    if not 0 < array.size <= MOST_CLASSES or array.dtype.kind not in "USiuf":
        raise InputError(
            f"The class names of {path} are {array.size:,} values of type {array.dtype}. Give a "
            f"string for each class, up to {MOST_CLASSES:,}."
        )
    names = array.ravel().tolist()
    return [
        name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names
    ]
