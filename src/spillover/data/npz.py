"""NumPy archives with an array of images and one of labels."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from spillover.data.columns import LABEL, TARGET, find_column
from spillover.data.imageset import ImageSet
from spillover.errors import InputError, describe

_IMAGES = ("images", "image", "imgs", "pixels", "x", "data", "arr0")
_LABELS = (*LABEL, "y", "arr1")
_CLASS_NAMES = ("classnames", "labelnames", "classes")


def read_npz(path: Path, split_words: Sequence[str], label_base: int | None) -> ImageSet:
    """Read the arrays of the first split there is, such as `x_test`, else those of no split."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            keys = _keys(archive.files, split_words, path)
            images, labels, targets, names = (archive[key] if key else None for key in keys)
    except InputError:
        raise
    except (BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({describe(error)}). Save it again with numpy.savez, with "
            "arrays of numbers or strings only: Python objects are never unpickled."
        ) from error
    assert images is not None
    assert labels is not None
    return ImageSet.from_arrays(
        images,
        labels,
        class_names=None if names is None else np.ravel(names).astype(str),
        target_labels=targets,
        source=str(path),
        label_base=label_base,
    )


def _keys(present: list[str], split_words: Sequence[str], path: Path) -> list[str | None]:
    for word in (*split_words, ""):
        images, labels, targets = (
            find_column(present, [key for name in names for key in (name + word, word + name)])
            for names in (_IMAGES, _LABELS, TARGET)
        )
        if images and labels:
            return [images, labels, targets, find_column(present, _CLASS_NAMES)]
    raise InputError(
        f"{path} holds the arrays {', '.join(present) or '(none)'}. Save it with "
        "numpy.savez(path, images=..., labels=...)."
    )
