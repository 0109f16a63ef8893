"""Pickles of plain values and arrays of numbers, read without running anything that they name."""

import pickle
import pickletools
import re
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.support.errors import InputError, describe

# Each label that is saved as a NumPy number takes one, and CIFAR-100 has two for each image.
_MOST_TUPLES = 101_000


def read_plain_pickle(path: Path) -> dict[str, Any]:
    """The dictionary in a pickle from Python 2 or 3, with its arrays rebuilt from their bytes."""
    # From memory, a length that lies reads no more than there is.
    file = BytesIO(path.read_bytes())
    try:
        _check_sizes(file)
        file.seek(0)
        content = _Unpickler(file, encoding="latin1").load()
        return {_text(key): _plain(value) for key, value in content.items()}
    except Exception as error:  # A damaged pickle raises many types.
        raise InputError(
            f"{path} cannot be read as a dictionary of numbers and text ({describe(error)}). "
            "Nothing in it was run. Download it again, or use CIFAR's binary version."
        ) from error


def _check_sizes(file: BytesIO) -> None:
    """Python sets aside memory up to any index that a pickle names, and crashes on deep tuples."""
    tuples = 0
    for count, (code, argument, _) in enumerate(pickletools.genops(file), 1):
        tuples += "TUPLE" in code.name
        if tuples > _MOST_TUPLES or (code.name.endswith("PUT") and (argument or 0) > count):
            raise InputError("it claims more objects than a batch of images has")


class _Type:
    """Stands in for `numpy.dtype`, which could describe pointers to objects."""

    def __init__(self, code: str, *_flags: object) -> None:
        if not re.fullmatch(r"[iuf]\d", code):
            raise InputError(f"it holds an array of the type {code!r}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray`, which is pickled empty and then filled."""

    def __init__(self, *_empty: object) -> None:
        self.values: NDArray[Any] = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, shape, kind, is_fortran, content = state
        self.values = _array(content, kind, shape, "F" if is_fortran else "C")


def _array(content: Any, kind: _Type, shape: Any, order: Any) -> NDArray[Any]:
    raw = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(raw, kind.dtype).reshape(shape, order=order)


_STAND_INS = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, content: _array(content, kind, (), "C").item(),
    "numpy.core.numeric._frombuffer": _array,
    # How Python 3 writes bytes in the protocol of Python 2.
    "_codecs.encode": lambda text, _encoding: text.encode("latin1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get(f"{module.replace('._core.', '.core.')}.{name}"):
            return stand_in
        raise InputError(f"it asks for {module}.{name}")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        if any(isinstance(item, list | tuple | dict | _Array) for item in value):
            raise InputError("it holds nested lists")
        return [_text(item) for item in value]
    return value.values if isinstance(value, _Array) else value


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
