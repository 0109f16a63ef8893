"""Which images a study uses, and at what size."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from spillover.data.imageset import ImageSet, Scanned
from spillover.errors import InputError
from spillover.models.classifier import to_images
from spillover.models.network import Size
from spillover.randomness import Draws
from spillover.storage import key_of
from spillover.study.manifest import DataRecord

_LARGEST_OWN_SIZE = 1.5
_MOST_PIXELS = 4096 * 4096
_SCANNED_AT_ONCE = 256


@dataclass(frozen=True)
class Images:
    """An image set that has been read once: each image is whole, and its hash is known."""

    set: ImageSet
    digests: list[str]
    own_sizes: frozenset[Size]
    grey: bool
    """Whether every image that was read is grey. A part of colour data stays colour data."""

    @classmethod
    def of(cls, images: ImageSet, scans: Sequence[Scanned] | None = None) -> Self:
        scans = list(images.scan()) if scans is None else scans
        sizes = frozenset(scan.size for scan in scans)
        return cls(images, [scan.digest for scan in scans], sizes, all(scan.grey for scan in scans))

    def __len__(self) -> int:
        return len(self.set)

    def resized(self, size: Size) -> Self:
        return replace(self, set=self.set.resized(size))

    def take(self, rows: ArrayLike) -> Self:
        digests = [self.digests[row] for row in np.asarray(rows)]
        return replace(self, set=self.set.take(rows), digests=digests)

    def record(self) -> DataRecord:
        fingerprint = key_of(self.digests, self.set.labels.tolist(), self.set.classes)
        return DataRecord(source=self.set.source, images=len(self), fingerprint=fingerprint)


def select(
    data: ImageSet, limit: int | None, fitted_on: Collection[str], *, one_per_class: bool = False
) -> tuple[Images, int]:
    """A fair sample of `limit` images that no model was fitted on, and how many were."""
    ordered = data.head(len(data))
    rows, scans, overlap = [], [], 0
    taken_classes: set[int] = set()
    for row, scan in enumerate(_scan_lazily(ordered, min(limit or len(data), _SCANNED_AT_ONCE))):
        if scan.digest in fitted_on:
            overlap += 1
        elif not (one_per_class and ordered.labels[row] in taken_classes):
            taken_classes.add(ordered.labels[row])
            rows.append(row)
            scans.append(scan)
        if len(rows) == limit:
            break
    if not rows:
        raise InputError(
            f"All {overlap} images of {data.source} are among the training images, so none is held "
            "out. Give other images to --data, or score these with --protocol hog-paper."
        )
    return Images.of(ordered.take(rows), scans), overlap


def _scan_lazily(images: ImageSet, at_once: int) -> Iterator[Scanned]:
    for batch in images.batches(at_once):
        yield from batch.scan()


def choose_size(
    asked: int | Size | None, own_sizes: Collection[Size], model_size: Size | None
) -> Size:
    """The size at which ε applies: the images' own where that is sensible, else the model's."""
    if asked:
        return (asked, asked) if isinstance(asked, int) else asked
    if len(own_sizes) == 1:
        (own,) = own_sizes
        if model_size is None and math.prod(own) > _MOST_PIXELS:
            raise InputError(
                f"The images are {own[0]:,}×{own[1]:,}, above the limit of {_MOST_PIXELS:,} pixels "
                "for an attack, and the first model has no input size of its own. Give the size "
                "that it takes with --size."
            )
        if model_size is None or max(own) <= _LARGEST_OWN_SIZE * max(model_size):
            return own
    if model_size is None:
        raise InputError(
            "The images differ in size, and the first model has no input size of its own. "
            "Choose one with --size."
        )
    return model_size


def size_past_limit(data: ImageSet) -> set[Size]:
    """The first image's size if it is too large to attack, to refuse before reading the rest."""
    return {scan.size for scan in data.take([0]).scan() if math.prod(scan.size) > _MOST_PIXELS}


def sample_of(images: ImageSet, size: Size) -> Tensor:
    """The first image at `size`, for trying models on."""
    return to_images(images.take([0]).resized(size).read()).contiguous()


def with_target_labels(data: ImageSet) -> ImageSet:
    """The data's own target classes, or else another class for each image, drawn from its id."""
    if data.target_labels is not None:
        return data
    if data.classes.count < 2:
        raise InputError(f"{data.source} has one class, so there is no other to aim for.")
    offsets = Draws.for_images(0, data.ids).fork("target").integers(data.classes.count - 1).numpy()
    return replace(data, target_labels=(data.labels + 1 + offsets) % data.classes.count)
