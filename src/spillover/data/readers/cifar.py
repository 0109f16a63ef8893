"""The batch files of CIFAR-10 and CIFAR-100, in their binary and Python versions."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.data.imageset import ImageSet
from spillover.data.readers.pickles import read_plain_pickle
from spillover.support.errors import InputError

_SHAPE = (3, 32, 32)
_VALUES = 3 * 32 * 32
_BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")

Batch = tuple[NDArray[Any], NDArray[Any]]


def is_batch(path: Path) -> bool:
    return bool(_BATCH_NAME.fullmatch(path.name))


def batches_of_split(files: Sequence[Path], split: str) -> list[Path]:
    """The batches of one split in one version, or those of the only split there is."""
    batches = [file for file in files if is_batch(file)]
    batches = [file for file in batches if file.suffix] or batches
    return [file for file in batches if ("test" in file.name) == (split == "test")] or batches


def read_cifar(paths: Sequence[Path], label_base: int | None) -> ImageSet:
    """CIFAR-100 gives its fine labels. Class names come from the file beside the batches."""
    first = paths[0]
    rows, labels = zip(*map(_binary if first.suffix else _pickled, paths), strict=True)
    return ImageSet.from_arrays(
        np.concatenate(rows).reshape(-1, *_SHAPE),
        np.concatenate(labels),
        class_names=_class_names(first),
        source=str(first if len(paths) == 1 else first.parent),
        label_base=label_base,
    )


def _is_cifar10(batch: Path) -> bool:
    return "batch" in batch.name


def _binary(path: Path) -> Batch:
    """Each record is a label (in CIFAR-100 a coarse one, then a fine one) and three planes."""
    length = _VALUES + (1 if _is_cifar10(path) else 2)
    size = path.stat().st_size
    if not size or size % length:
        raise InputError(
            f"{path} has {size:,} bytes, which is no whole number of CIFAR's {length:,}-byte "
            "records. Download or unpack it again."
        )
    records = np.memmap(path, np.uint8, "r").reshape(-1, length)
    return records[:, -_VALUES:], records[:, -_VALUES - 1]


def _pickled(path: Path) -> Batch:
    batch = read_plain_pickle(path)
    rows = np.asarray(batch.get("data"))
    labels = np.asarray(batch.get("fine_labels", batch.get("labels")))
    if rows.shape[1:] != (_VALUES,) or labels.shape != rows.shape[:1]:
        raise InputError(
            f"{path} is not a CIFAR batch, which has N×{_VALUES} values under 'data' and N under "
            "'labels' or 'fine_labels'. Save other images as an npz file."
        )
    return rows, labels


def _class_names(batch: Path) -> list[str] | None:
    if _is_cifar10(batch):
        file, key = "batches.meta.txt" if batch.suffix else "batches.meta", "label_names"
    else:
        file, key = "fine_label_names.txt" if batch.suffix else "meta", "fine_label_names"
    path = batch.with_name(file)
    if not path.exists():
        return None
    if not batch.suffix:
        return read_plain_pickle(path).get(key)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip()]
