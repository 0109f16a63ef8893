"""Images and their labels, whose pixels are read only when they are needed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spillover.data.classes import Classes, match_training_classes
from spillover.data.decoding.depth import is_nearly_black
from spillover.data.decoding.pixels import fit, is_grey
from spillover.data.files import clashes
from spillover.data.labels import read_labels
from spillover.data.sampling import fair_order
from spillover.data.stores import ArrayStore, Store, as_array
from spillover.support.errors import InputError
from spillover.support.storage import digest


class Scanned(NamedTuple):
    """An image before any resize: a hash of its pixels, and its height and width."""

    digest: str
    size: tuple[int, int]
    grey: bool
    """Whether its three channels are equal."""
    nearly_black: bool

    @classmethod
    def of(cls, pixels: NDArray[np.uint8]) -> "Scanned":
        height, width, _ = pixels.shape
        content = digest(f"{height}x{width}:".encode(), pixels)
        return cls(content, (height, width), is_grey(pixels), is_nearly_black(pixels))


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images with ids and labels. Every method that selects or changes them returns a new set.

    `size` is the height and width that `read` yields. For files it is None until `resized`.
    A set that is not `labelled` has no classes, and -1 for every label.
    """

    source: str
    ids: list[str] = field(repr=False)
    labels: NDArray[np.int64] = field(repr=False)
    target_labels: NDArray[np.int64] | None = field(repr=False)
    classes: Classes = field(repr=False)
    store: Store = field(repr=False)
    size: tuple[int, int] | None = None
    credit: str = field(default="", repr=False)
    """What a report that shows these images must say of their origin."""

    @classmethod
    def unlabelled(cls, source: str, ids: list[str], store: Store) -> "ImageSet":
        return cls(source, ids, np.full(len(ids), -1, np.int64), None, Classes(0), store)

    @classmethod
    def from_arrays(
        cls,
        pixels: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        ids: Iterable[object] | None = None,
        class_names: Iterable[object] | None = None,
        target_labels: ArrayLike | None = None,
        source: str = "arrays",
        label_base: int | None = None,
    ) -> "ImageSet":
        """Images in memory: N×H×W×3, N×3×H×W or N×H×W, as uint8 or as floats in [0, 1]."""
        store = ArrayStore.of(pixels, source)
        count, height, width = store.pixels.shape[:3]
        names = row_ids(count) if ids is None else _checked(ids, count)
        images = cls.unlabelled(source, names, store).resized((height, width))
        if labels is None:
            return images
        return images.with_raw_labels(labels, target_labels, names=class_names, base=label_base)

    @property
    def labelled(self) -> bool:
        return self.classes.count > 0

    def require_labels(self, purpose: str) -> None:
        if not self.labelled:
            raise InputError(
                f"The images in {self.source} have no labels, so they cannot be {purpose}. Put "
                "them in a folder for each class, or give their labels in a table or an array."
            )

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, indices: ArrayLike) -> "ImageSet":
        """The images at `indices`, or where a mask is true. Nothing is read."""
        chosen = np.asarray(indices)
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        return replace(
            self,
            ids=[self.ids[row] for row in rows],
            labels=self.labels[rows],
            target_labels=None if self.target_labels is None else self.target_labels[rows],
            store=self.store.take(rows),
        )

    def head(self, n: int) -> "ImageSet":
        """A fair sample of `n` images, which a larger one extends: of mixed data, the first."""
        return self.take(fair_order(self.ids, self.labels)[:n])

    def batches(self, n: int) -> Iterator["ImageSet"]:
        for start in range(0, len(self), n):
            yield self.take(np.arange(start, min(start + n, len(self))))

    def resized(self, size: int | tuple[int, int]) -> "ImageSet":
        """The same images, to be read at `size`: short side resized bilinearly, centre cropped."""
        height, width = (size, size) if isinstance(size, int) else size
        return replace(self, size=(height, width))

    def with_labels(self, labels: ArrayLike, classes: Classes) -> "ImageSet":
        """The same images, labelled by these indices into `classes`, with no target labels."""
        indices = np.array(_column(labels, len(self), f"labels for {self.source}"))
        if not np.isin(indices, np.arange(classes.count)).all():
            raise InputError(
                f"The labels for {self.source} are not all indices of its {classes.count} "
                f"classes. Give whole numbers from 0 to {classes.count - 1}."
            )
        return replace(self, labels=indices.astype(np.int64), target_labels=None, classes=classes)

    def with_raw_labels(
        self,
        labels: ArrayLike,
        targets: ArrayLike | None = None,
        *,
        names: Iterable[object] | None = None,
        base: int | None = None,
    ) -> "ImageSet":
        """The same images, labelled by numbers that count from `base`, WordNet ids or names."""
        labelling = read_labels(
            _column(labels, len(self), f"labels in {self.source}"),
            None if targets is None else _column(targets, len(self), "target labels"),
            where=lambda row: f"row {row} of {self.source}",
            base=base,
            names=None if names is None else [str(name) for name in names],
        )
        return replace(self, **labelling._asdict())

    def with_classes(self, classes: Classes) -> "ImageSet":
        """The same images, labelled by their index in the training data's `classes`."""
        self.require_labels("matched with the training data's classes")
        targets = self.target_labels
        used = np.union1d(self.labels, self.labels if targets is None else targets)
        new = np.zeros(self.classes.count, np.int64)
        new[used] = match_training_classes(self.classes, used.tolist(), classes, source=self.source)
        return replace(
            self,
            labels=new[self.labels],
            target_labels=None if targets is None else new[targets],
            classes=classes,
        )

    def read(self) -> NDArray[np.uint8]:
        """All the images, as a new N×H×W×3 array."""
        batch = None
        for position, stored in self.store.decoded():
            pixels = fit(stored, self.size) if self.size else stored
            if batch is None:
                batch = np.empty((len(self), *pixels.shape), np.uint8)
            if pixels.shape != batch.shape[1:]:
                raise InputError(
                    f"The image {self.ids[position]} differs in size from others in {self.source}. "
                    "Choose one size with --size, or with resized() in Python."
                )
            batch[position] = pixels
        return np.empty((0, *(self.size or (0, 0)), 3), np.uint8) if batch is None else batch

    def scan(self) -> Iterator[Scanned]:
        """Decode each image once, in order, keeping none. A corrupt one raises an InputError."""
        waiting: dict[int, Scanned] = {}
        due = 0
        for position, pixels in self.store.decoded():
            waiting[position] = Scanned.of(pixels)
            while due in waiting:
                yield waiting.pop(due)
                due += 1


def row_ids(count: int) -> list[str]:
    return [f"{row:06d}" for row in range(count)]


def _column(values: ArrayLike, count: int, what: str) -> Sequence[object]:
    array = as_array(values)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"The {what} have the shape {array.shape}, for {count} images. Give one class for each "
            "image; for one-hot labels, take argmax(1)."
        )
    return list((array.astype(str) if array.dtype.kind == "S" else array).ravel().tolist())


def _checked(ids: Iterable[object], count: int) -> list[str]:
    names = [str(name) for name in ids]
    if len(names) != count:
        raise InputError(f"There are {len(names)} ids for {count} images. Give one for each.")
    if repeated := clashes(names):
        raise InputError(
            f"The id {names[repeated[0]]!r} is used twice. Ids become file names, so make them "
            "differ by more than letter case."
        )
    for name in names:
        if {"", ".", ".."} & set(name.split("/")) or set(name) & set('\\:*?"<>|\0'):
            raise InputError(f"The id {name!r} cannot be a file name. Use one such as 'cat/001'.")
    return names
