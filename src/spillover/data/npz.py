"""NumPy archives with an array of images and one of labels."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from spillover.data.columns import CLASS_NAMES, IMAGE_ARRAY, LABEL_ARRAY, TARGET, find_column
from spillover.data.imageset import ImageSet
from spillover.errors import InputError, describe


def read_npz(path: Path, split_words: Sequence[str], label_base: int | None) -> ImageSet:
    """Read the arrays of the first split there is, such as `x_test`, else those of no split."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            keys = _keys(archive.files, split_words, path)
            arrays = {role: archive[key] for role, key in keys.items() if key}
    except InputError:
        raise
    except (BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({describe(error)}). Save it again with numpy.savez, with "
            "arrays of numbers or strings only: Python objects are never unpickled."
        ) from error
    return ImageSet.from_arrays(
        arrays["images"],
        arrays.get("labels"),
        class_names=arrays["names"].ravel().astype(str) if "names" in arrays else None,
        target_labels=arrays.get("targets"),
        source=str(path),
        label_base=label_base,
    )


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
