"""Images of more than 8 bits a channel, and which of their values stands for white.

Twelve-bit values in a 16-bit file look like a very dark picture, and the file does not say which
it is. Such an image is read only if the rest of its data shows the range.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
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
_WHITE_12, _WHITE_14 = 4095, 16383
# Values that end this near to the white of a lesser depth are probably of that depth.
_NEAR = 0.97
_PIXELS_PER_HOT_ONE = 1000
_DARK_LEVEL = 32
_VOUCHING_SHARE = 3 / 4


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

    @cached_property
    def peak(self) -> float:
        """The highest value, but for hot pixels and burnt-in marks, which ignore the depth."""
        values = np.atleast_3d(self.values).max(2).ravel()
        values = np.where(np.isin(values, self.whites), 0, values)
        place = max(values.size - 1 - _hot_pixels(values.size), 0)
        return float(np.partition(values, place)[place])

    def ends_at(self, white: int) -> bool:
        return not self.stated and _NEAR * white < self.peak <= white

    def shown_white(self) -> int | None:
        """The white that this image shows by itself, if any."""
        if self.stated:
            return self.whites[0]
        if self.values.dtype.kind != "f" and (
            0 < self.peak <= _WHITE_12 or self.ends_at(_WHITE_14)
        ):
            return None
        peak = self.peak or float(self.values.max())
        return next((white for white in self.whites if 1 / 16 < peak / white < 255.5 / 255), None)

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
        if white := self.shown_white():
            return white
        # Black, and 8-bit greys that were widened, leave no doubt.
        if self.values.ndim == 2 and not (self.values % 257).any():
            return min(white for white in self.whites if white >= self.values.max())
        raise self._unclear(
            f"are, hot pixels aside, very dark if {full:,} is white. They may have fewer bits "
            "than their file, such as 12 in 16, and it does not say how many"
        )

    def _unclear(self, why: str) -> UnclearRange:
        low, high = self.values.min(), self.values.max()
        return UnclearRange(f"has values from {low:,.7g} to {high:,.7g}, which {why}")


def usual_white(sample: Iterable[DeepImage]) -> int | None:
    """The white that most of a sample shows, unless some of it evidently has 12 bits."""
    whites = []
    for image in sample:
        if image.ends_at(_WHITE_12):
            return None
        # A black image is black at any depth.
        if image.values.any():
            whites.append(image.shown_white())
    enough = _VOUCHING_SHARE * len(whites)
    return next((white for white in whites if white and whites.count(white) >= enough), None)


def is_nearly_black(pixels: NDArray[np.uint8]) -> bool:
    """Whether H×W×3 pixels show next to nothing, hot ones aside."""
    return bool(np.count_nonzero(pixels >= _DARK_LEVEL) <= 3 * _hot_pixels(pixels.size // 3))


def _hot_pixels(pixels: int) -> int:
    return 1 + pixels // _PIXELS_PER_HOT_ONE
