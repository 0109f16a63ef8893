"""A NumPy file of images, with its labels in another beside it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.data.files import entries
from spillover.data.imageset import ImageSet
from spillover.data.readers.arrays import class_names_in, reading_arrays
from spillover.data.readers.columns import (
    CLASS_NAMES,
    IMAGE_ARRAY,
    LABEL_ARRAY,
    TARGET,
    column_key,
    find_column,
)
from spillover.support.errors import InputError

_IMAGE_WORD = re.compile("|".join(sorted(IMAGE_ARRAY, key=len, reverse=True)))


def holds_images(path: Path) -> bool:
    return _mapped(path).ndim >= 3


def read_npy(path: Path, label_base: int | None, *, labels: bool = True) -> ImageSet:
    """The images stay on disk. With `labels` off, nothing beside them is looked at."""
    near = entries(path.parent) if labels else []
    beside = {file.stem: file for file in near if file.suffix.lower() == ".npy" and file != path}
    found = {
        role: _mapped(beside[stem])
        for role, words in (("labels", LABEL_ARRAY), ("targets", TARGET), ("names", CLASS_NAMES))
        if (stem := find_column(list(beside), _companions(path.stem, words)))
    }
    images = ImageSet.from_arrays(
        _mapped(path),
        found.get("labels"),
        class_names=class_names_in(found.get("names"), path),
        target_labels=found.get("targets"),
        source=str(path),
        label_base=label_base,
    )
    for file in () if images.labelled else beside.values():
        if not holds_images(file) and _mapped(file).shape[:1] == (len(images),):
            raise InputError(
                f"{file} may hold the labels of {path.name}. If so, rename it to "
                f"{path.stem}_labels.npy; if not, move it away."
            )
    return images


def _companions(stem: str, words: Sequence[str]) -> list[str]:
    """The keys of the files that go with `x_test`: `y_test`, then `x_test_y`, then `y`."""
    key = column_key(stem)
    gaps = [(key[: word.start()], key[word.end() :]) for word in _IMAGE_WORD.finditer(key)]
    return [start + word + end for start, end in (*gaps, (key, ""), ("", "")) for word in words]


def _mapped(path: Path) -> NDArray[Any]:
    with reading_arrays(path, "numpy.save"):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
