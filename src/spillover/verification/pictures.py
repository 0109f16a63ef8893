"""An image as 8-bit pixels, with whatever else its file or array holds."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spillover.data.decoding.depth import is_deep
from spillover.data.decoding.exif import upright
from spillover.data.decoding.pixels import as_rgb, opened
from spillover.data.imageset import ImageSet
from spillover.data.stores import ArrayStore, FileStore
from spillover.support.errors import InputError

# The last two have lossless modes, which Pillow does not tell from the others.
_LOSSY = {"JPEG", "MPO", "AVIF", "JPEG2000"}


@dataclass(frozen=True)
class Picture:
    pixels: NDArray[np.uint8]
    path: Path | None = None
    unrounded: NDArray[np.float64] | None = None
    """The levels of an array of floats."""
    alpha: NDArray[np.uint8] | None = None
    """None for an opaque image."""
    lossy: bool = False
    unseen: str = ""
    """What the file holds that the pixels do not show."""


def pictures(images: ImageSet) -> Iterator[tuple[int, Picture | InputError]]:
    """Each image's position and picture, or why its file cannot be read, in any order."""
    store = images.store
    if isinstance(store, FileStore):
        yield from enumerate(_read_file(Path(path), store.white) for path in store.paths)
        return
    for position, pixels in store.decoded():
        unrounded = None
        if isinstance(store, ArrayStore) and store.pixels.dtype.kind == "f":
            floats = store.pixels[store.rows[position]].astype(np.float64)
            unrounded = np.broadcast_to(floats * 255, pixels.shape)
        yield position, Picture(pixels, unrounded=unrounded)


def _read_file(path: Path, white: int | None) -> Picture | InputError:
    try:
        # By its name alone, since the error goes into the report.
        with opened(path, path.name) as image:
            # Loading the pixels discards how they were stored.
            lossy, unseen = _is_lossy(image, path), _unseen(image)
            pixels = upright(as_rgb(image, white), image)
            return Picture(pixels, path, None, _alpha(image), lossy, unseen)
    except InputError as error:
        return error


def _is_lossy(image: Image.Image, path: Path) -> bool:
    if image.format == "WEBP":
        return not _is_lossless_webp(path)
    return image.format in _LOSSY or "jpeg" in str(image.info.get("compression"))


def _is_lossless_webp(path: Path) -> bool:
    """Whether the RIFF container has the chunk of a lossless image."""
    with path.open("rb") as file:
        file.seek(12)
        while (header := file.read(8)) and header[:4] != b"VP8L":
            size = int.from_bytes(header[4:], "little")
            file.seek(size + size % 2, os.SEEK_CUR)
        return bool(header)


def _unseen(image: Any) -> str:
    if getattr(image, "is_animated", False):
        return "it has more than one frame"
    return "it has more than 8 bits a channel" if is_deep(image) else ""


def _alpha(image: Image.Image) -> NDArray[np.uint8] | None:
    if not image.has_transparency_data:
        return None
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return upright(alpha, image) if alpha.min() < 255 else None
