"""NumPy archives with an array of images and one of labels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

from spillover.data.imageset import ImageSet
from spillover.data.readers.arrays import class_names_in, reading_arrays
from spillover.data.readers.columns import (
    CLASS_NAMES,
    IMAGE_ARRAY,
    LABEL_ARRAY,
    TARGET,
    find_column,
)
from spillover.support.errors import InputError

_MOST_BYTES = 32 * 10**9


def read_npz(path: Path, split_words: Sequence[str], label_base: int | None) -> ImageSet:
    """Read the arrays of the first split there is, such as `x_test`, else those of no split."""
    with reading_arrays(path, "numpy.savez"), ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        keys = _keys(list(members), split_words, path)
        arrays = {role: _array(archive, members[key]) for role, key in keys.items() if key}
    return ImageSet.from_arrays(
        arrays["images"],
        arrays.get("labels"),
        class_names=class_names_in(arrays.get("names"), path),
        target_labels=arrays.get("targets"),
        source=str(path),
        label_base=label_base,
    )


def _array(archive: ZipFile, member: ZipInfo) -> NDArray[Any]:
    """NumPy sets aside whatever memory a header asks for, so that is checked first."""
    if member.file_size > _MOST_BYTES:
        raise InputError(
            f"{member.filename} in {archive.filename} is above the limit of {_MOST_BYTES:,} bytes. "
            "Unzip it and give the npy file, which is not loaded whole."
        )
    npy = np.lib.format
    with archive.open(member) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if not dtype.hasobject and math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(
                f"{member.filename} claims the shape {shape}, but has {member.file_size:,} bytes"
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _keys(present: list[str], split_words: Sequence[str], path: Path) -> dict[str, str | None]:
    if len(present) == 1:
        return {"images": present[0]}
    for word in (*split_words, ""):
        images, labels, targets = (
            find_column(present, [key for name in names for key in (name + word, word + name)])
            for names in (IMAGE_ARRAY, LABEL_ARRAY, TARGET)
        )
        if images and labels:
            class_names = find_column(present, CLASS_NAMES)
            return {"images": images, "labels": labels, "targets": targets, "names": class_names}
    raise InputError(
        f"{path} holds the arrays {', '.join(present) or '(none)'}. Save it with "
        "numpy.savez(path, images=..., labels=...)."
    )
