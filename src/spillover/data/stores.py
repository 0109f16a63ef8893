"""Where the pixels of an image set stay until they are read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spillover.data.decoding.pixels import decode_all, white_of
from spillover.support.errors import InputError

Decoded = Iterator[tuple[int, NDArray[np.uint8]]]


class Store(Protocol):
    def take(self, indices: NDArray[np.int64]) -> "Store":
        """The images at `indices`, in a store that pickles without the others."""

    def decoded(self) -> Decoded:
        """Each image's position and H×W×3 pixels, in whichever order is quickest to read."""


@dataclass(frozen=True)
class FileStore:
    paths: list[str]
    white: int | None = None
    """What stands for white in most of the files that have more than 8 bits."""

    @classmethod
    def of(cls, files: Iterable[Path]) -> "FileStore":
        # Absolute, since they are read later, perhaps by a worker in another folder.
        paths = [str(file.absolute()) for file in files]
        return cls(paths, white_of(paths))

    def take(self, indices: NDArray[np.int64]) -> "FileStore":
        return FileStore([self.paths[index] for index in indices], self.white)

    def decoded(self) -> Decoded:
        return enumerate(decode_all(((path, path) for path in self.paths), self.white))


@dataclass(frozen=True, eq=False)
class ArrayStore:
    """`pixels` stay as they were given, perhaps on disk, and become bytes as they are read."""

    pixels: NDArray[Any]
    rows: NDArray[np.int64]

    @classmethod
    def of(cls, images: ArrayLike, source: str) -> "ArrayStore":
        """Hold grey or colour images, channels first or last, of bytes or of floats in [0, 1]."""
        pixels = _channels_last(images, source)
        _check_range(pixels, source)
        return cls(pixels, np.arange(len(pixels)))

    def take(self, indices: NDArray[np.int64]) -> "ArrayStore":
        return ArrayStore(self.pixels, self.rows[indices])

    def decoded(self) -> Decoded:
        shape = (*self.pixels.shape[1:3], 3)
        for position, row in enumerate(self.rows):
            yield position, np.ascontiguousarray(np.broadcast_to(self._bytes(row), shape))

    def __reduce__(self) -> tuple[Any, ...]:
        # Subsets share one array, but each travels with its own rows only.
        own = np.empty((len(self.rows), *self.pixels.shape[1:]), np.uint8)
        for position, row in enumerate(self.rows):
            own[position] = self._bytes(row)
        return ArrayStore, (own, np.arange(len(own)))

    def _bytes(self, row: int) -> NDArray[np.uint8]:
        image: NDArray[Any] = self.pixels[row]
        if image.dtype.kind == "f":
            image = np.rint(image.astype(np.float64) * 255)
        return image.astype(np.uint8, copy=False)


def as_array(values: Any) -> NDArray[Any]:
    """Like `numpy.asarray`, but also for tensors with gradients, in bfloat16 or on a GPU."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    return np.asarray(values)


def _channels_last(images: ArrayLike, source: str) -> NDArray[Any]:
    try:
        array = as_array(images)
    except ValueError:
        raise InputError(f"The images in {source} differ in size. Resize them alike.") from None
    if array.size and array.ndim == 3:
        return array[..., None]
    if array.size and array.ndim == 4:
        for channels in (3, 1):
            if array.shape[3] == channels:
                return array
            if array.shape[1] == channels:
                return array.transpose(0, 2, 3, 1)
    raise InputError(
        f"The images in {source} have the shape {array.shape}. Give one or more images as "
        "N×H×W×3, N×3×H×W or N×H×W."
    )


def _check_range(array: NDArray[Any], source: str) -> None:
    if array.dtype == np.uint8:
        return
    fix = "Give uint8 pixels, or floats in [0, 1]."
    if array.dtype.kind not in "iuf":
        raise InputError(f"The images in {source} are of type {array.dtype}. {fix}")
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind != "f":
        if 0 <= low <= high <= 255:
            return
        fix += " With more than 8 bits, divide by the value of white, such as 4095 for 12 bits."
    # Resampling leaves floats a hair outside [0, 1]; they still round to a valid level.
    elif -0.5 < 255 * low <= 255 * high < 255.5:
        return
    elif low < 0:
        fix = "They look normalised: undo that (x * std + mean), as each model normalises itself."
    elif high > 1:
        fix = "If they are levels from 0 to 255, divide them by 255."
    raise InputError(f"The images in {source} have values from {low:.3g} to {high:.3g}. {fix}")
