"""The idx files of MNIST and its kin, zipped or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spillover.data.imageset import ImageSet
from spillover.data.layouts.base import Layout
from spillover.support.errors import InputError, describe

_IMAGES = re.compile(r"images([-.])idx3-ubyte(\.gz)?$")
_UNSIGNED_BYTES = 0x800
_MOST_BYTES = 2 * 10**9


def _recognises(file: Path) -> bool:
    is_unpacked_too = file.suffix == ".gz" and file.with_suffix("").is_file()
    return bool(_IMAGES.search(file.name)) and not is_unpacked_too


def _read(file: Path, label_base: int | None) -> ImageSet:
    labels = file.with_name(_IMAGES.sub(r"labels\1idx1-ubyte", file.name))
    if not labels.is_file():
        labels = labels.with_name(f"{labels.name}.gz")
    if not labels.is_file():
        raise InputError(f"The labels of {file} are missing. Put {labels.stem} beside it.")
    return ImageSet.from_arrays(
        _array(file, 3), _array(labels, 1), source=str(file), label_base=label_base
    )


def _array(path: Path, axes: int) -> NDArray[np.uint8]:
    """A number for the type and the axes, the length of each axis, then the values."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            kind, *shape = struct.unpack(f">{1 + axes}I", file.read(4 + 4 * axes))
            if kind != _UNSIGNED_BYTES + axes:
                raise ValueError("it does not start as one of bytes does")
            if (size := math.prod(shape)) > _MOST_BYTES:
                raise ValueError(f"it claims {size:,} bytes, and the limit is {_MOST_BYTES:,}")
            return np.frombuffer(file.read(size + 1), np.uint8).reshape(shape)
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{path} cannot be read as an idx file ({describe(error)}). Download it again."
        ) from error


LAYOUT = Layout(_recognises, _read, holds_pixels=True)
