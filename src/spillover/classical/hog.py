"""Histograms of oriented gradients, as a scikit-learn transformer."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from spillover.classical import kernel
from spillover.support.errors import InputError, unknown
from spillover.support.process.threads import map_in_threads

_PIXELS_PER_CHUNK = 2**18
# On a busy machine, a thread takes as long to start as a few chunks take to finish.
_PIXELS_PER_THREAD = 2**20
_LARGEST = {"orientations": 360, "cell": 4096, "block": 256}
_FLOAT_SLACK = 1e-3


class HOG(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """scikit-image's `hog(rgb2gray(image), ...)` for a batch of images.

    It learns nothing, so `transform` works without `fit`.

    Args:
        orientations: The number of bins between 0° and 180°.
        cell: The side of a cell, in pixels.
        block: The side of a block, in cells.
        block_norm: `L1`, `L1-sqrt`, `L2` or `L2-Hys`.

    Example:
        >>> HOG(orientations=6, cell=8, block=3).transform(np.zeros((5, 64, 64, 3), np.uint8)).shape
        (5, 1944)
    """

    def __init__(
        self,
        orientations: int = 6,
        cell: int = 8,
        block: int = 3,
        block_norm: kernel.BlockNorm = "L2-Hys",
    ) -> None:
        self.orientations = orientations
        self.cell = cell
        self.block = block
        self.block_norm = block_norm

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Check the settings against the images."""
        self.feature_count(_as_images(X).shape[1:3])
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float32]:
        """A row of features for each of N×H×W×3, N×H×W×1 or N×H×W images: uint8, or in [0, 1]."""
        images = _as_images(X)
        count, height, width = images.shape[:3]
        features = np.empty((count, self.feature_count((height, width))), np.float32)
        settings = int(self.orientations), int(self.cell), int(self.block), self.block_norm
        step = max(1, _PIXELS_PER_CHUNK // (height * width))
        map_in_threads(
            lambda chunk: kernel.describe(images[chunk], *settings, out=features[chunk]),
            [slice(start, start + step) for start in range(0, count, step)],
            at_most=max(1, count * height * width // _PIXELS_PER_THREAD),
        )
        return features

    def feature_count(self, size: tuple[int, int]) -> int:
        """How many features an image of this height and width gives."""
        self.check_settings()
        cell, block = int(self.cell), int(self.block)
        rows, columns = (side // cell - block + 1 for side in size)
        if min(rows, columns) < 1:
            raise InputError(
                f"Images of {size[0]}×{size[1]} pixels are smaller than one HOG block: "
                f"cell={cell} and block={block} need {cell * block} pixels a side. "
                f"Lower cell= or block=, or enlarge the images (in a study, --size {cell * block})."
            )
        return rows * columns * block**2 * int(self.orientations)

    def check_settings(self) -> None:
        for name, most in _LARGEST.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
                raise InputError(f"HOG's {name} should be a whole number from 1, not {value!r}.")
            if int(value) > most:
                raise InputError(f"HOG's {name} should be at most {most:,}.")
        if self.block_norm not in kernel.BLOCK_NORMS:
            raise unknown("block_norm", str(self.block_norm), kernel.BLOCK_NORMS)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _as_images(batch: ArrayLike) -> NDArray[Any]:
    """N×H×W×3 or N×H×W images, as uint8, float32 or float64."""
    try:
        images = np.asarray(batch)
    except ValueError:
        raise InputError("HOG takes images of one size. Resize them first.") from None
    _check_layout(images.shape)
    if images.shape[3:] == (1,):
        images = images[..., 0]
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind != "f":
        raise InputError(
            f"HOG takes uint8 pixels or floats in [0, 1], not {images.dtype}. "
            "If they run from 0 to 255, pass images.astype('uint8')."
        )
    low, high = (images.min(), images.max()) if images.size else (0, 1)
    if not -_FLOAT_SLACK <= low <= high <= 1 + _FLOAT_SLACK:
        raise InputError(
            f"HOG takes floats in [0, 1], but these run from {low:.3g} to {high:.3g}. "
            "Pass finite images that are not normalised, and divide levels of 0–255 by 255."
        )
    return images.astype(np.float32 if images.itemsize <= 4 else np.float64, copy=False)


def _check_layout(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 or (len(shape) == 3 and shape[2] == 3):
        fix = "For one image, pass image[None]; reshape flattened images."
    elif len(shape) == 3 or shape[3:] in ((1,), (3,)):
        return
    elif len(shape) == 4 and shape[1] in (1, 3):
        fix = "These look channels-first: pass np.moveaxis(images, 1, -1)."
    else:
        fix = "Convert each image to RGB or grey, and stack them."
    raise InputError(f"HOG takes N×H×W×3 or N×H×W images, not an array of shape {shape}. {fix}")
