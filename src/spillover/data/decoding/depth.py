"""Images of more than 8 bits a channel, and which of their values stands for white.

Twelve-bit values in a 16-bit file look like a very dark picture, and the file does not say which
it is. Such an image is read only if the rest of its data shows the range.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from spillover.support.errors import InputError

_WHITE_16 = 65535
_SIGNED, _WHITE_IS_ZERO = (2,), 0
_MAX_SAMPLE_VALUES = (341, Tag.MaxSampleValue)
_USUAL_WHITES = [2**bits - 1 for bits in range(8, 33)]
# Below this share of the range, values may be of 14 bits in 16, or for floats, of 12 in 16.
_FAINT_INTEGERS, _FAINT_FLOATS = 1 / 4, 1 / 16


class UnclearRange(InputError):
    def about(self, name: str) -> InputError:
        return InputError(
            f"{name} {self}. Save copies with 8 bits a channel, scaled as the model's own "
            "pipeline scales them."
        )


def is_deep(image: Image.Image) -> bool:
    """Ask before the pixels are loaded: only its decoder shows that RGB has 16 bits."""
    tiles = getattr(image, "tile", ()) if image.format in ("PNG", "TIFF") else ()
    is_grey = image.mode.startswith(("I", "F"))
    return is_grey or _ppm_white(image) == _WHITE_16 or any(";16" in str(t[3]) for t in tiles)


def _ppm_white(image: Image.Image) -> object:
    """The white that a PGM or PPM file names, where Pillow stretches its values from that."""
    tiles = getattr(image, "tile", ())
    return next((settings[-1] for decoder, _, _, settings in tiles if "ppm" in decoder), None)


@dataclass(frozen=True)
class DeepImage:
    values: NDArray[Any]
    whites: tuple[int, ...]
    """What may stand for white, the largest first."""
    stated: bool = False
    """Whether the file says that it is the first."""
    inverted: bool = False

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        if not image.mode.startswith(("I", "F")):
            # Pillow keeps the high byte of deep colour.
            return cls(np.asarray(image.convert("RGB"), np.uint16) * 257, (_WHITE_16,))
        if _ppm_white(image) not in (None, _WHITE_16):
            return cls(np.asarray(image), (_WHITE_16,), stated=True)
        values, tags = np.asarray(image), getattr(image, "tag_v2", {})
        inverted = tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
        bits = tags.get(Tag.BitsPerSample, (16,))[0]
        if image.mode == "F":
            full = 1
        elif tags.get(Tag.SampleFormat) == _SIGNED:
            full = 2 ** (bits - 1) - 1
        else:
            full = 2**bits - 1
            # Pillow holds unsigned 32-bit values as signed ones.
            values = values.view(np.uint32) if bits == 32 else values
        # Some programs put the image's own maximum in these tags, which says nothing of the range.
        for tag in _MAX_SAMPLE_VALUES:
            if (white := np.max(tags.get(tag, full))) != full and white in _USUAL_WHITES:
                return cls(values, (int(white),), True, inverted)
        # Pillow itself writes 16-bit values into 32-bit files.
        whites = (full, _WHITE_16) if full > _WHITE_16 else (full,)
        return cls(values, whites, bits == 12, inverted)

    def filled_white(self) -> int | None:
        """The white that this image's values come near to, if any."""
        faint = _FAINT_FLOATS if self.values.dtype.kind == "f" else _FAINT_INTEGERS
        peak = float(self.values.max())
        return next((white for white in self.whites if faint < peak / white < 255.5 / 255), None)

    def levels(self, usual_white: int | None) -> NDArray[np.uint8]:
        white = self._white(usual_white)
        levels = np.rint(self.values.astype(np.float32) * (255 / white))
        if not 0 <= levels.min() <= levels.max() <= 255:
            raise self._unclear(f"are not all between 0 and {white:,}")
        return np.asarray(255 - levels if self.inverted else levels, np.uint8)

    def _white(self, usual: int | None) -> int:
        if usual in self.whites:
            return usual
        full = self.whites[0]
        if self.stated or not 0 <= self.values.min() <= self.values.max() <= full:
            return full
        if white := self.filled_white():
            return white
        # Black, and 8-bit greys that were widened, leave no doubt.
        if self.values.ndim == 2 and not (self.values % 257).any():
            return min(white for white in self.whites if white >= self.values.max())
        raise self._unclear(
            f"are nearly black if {full:,} is white. They may have fewer bits than their file, "
            "such as 12 in 16, and it does not say how many"
        )

    def _unclear(self, why: str) -> UnclearRange:
        low, high = self.values.min(), self.values.max()
        return UnclearRange(f"has values from {low:,.7g} to {high:,.7g}, which {why}")


def usual_white(whites: Iterable[int | None]) -> int | None:
    """The white that at least half of some images come near to."""
    found = list(whites)
    return next((white for white in found if white and 2 * found.count(white) >= len(found)), None)
