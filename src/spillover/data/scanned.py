"""Images that have been read once, so that their hashes and sizes are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from spillover.data.imageset import ImageSet, Scanned
from spillover.support.storage import key_of

Size = tuple[int, int]


@dataclass(frozen=True)
class ScannedImages:
    """An image set that has been read once: each image is whole, and its hash is known."""

    set: ImageSet
    digests: list[str]
    own_sizes: frozenset[Size]
    grey: bool
    """Whether every image that was read is grey. A part of colour data stays colour data."""
    nearly_black: list[str]
    """The ids of those that were read and show next to nothing."""

    @classmethod
    def of(cls, images: ImageSet, scans: Sequence[Scanned] | None = None) -> Self:
        scans = list(images.scan()) if scans is None else scans
        sizes = frozenset(scan.size for scan in scans)
        digests, grey = [scan.digest for scan in scans], all(scan.grey for scan in scans)
        dark = [name for name, scan in zip(images.ids, scans, strict=True) if scan.nearly_black]
        return cls(images, digests, sizes, grey, dark)

    def __len__(self) -> int:
        return len(self.set)

    def resized(self, size: Size) -> Self:
        return replace(self, set=self.set.resized(size))

    def take(self, rows: ArrayLike) -> Self:
        digests = [self.digests[row] for row in np.asarray(rows)]
        return replace(self, set=self.set.take(rows), digests=digests)

    @property
    def fingerprint(self) -> str:
        return key_of(self.digests, self.set.labels.tolist(), self.set.classes)
