"""The usual input filters."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.ndimage import gaussian_filter
from torch import Tensor

from spillover.defences.base import Filter, Pixels
from spillover.support.specs import Positive


@dataclass(frozen=True)
class Median(Filter):
    """Replace each pixel by the median of the square around it.

    The square's side is `size`, channels are filtered apart, and edges are mirrored. Of an even
    square's two middle values, the greater is taken.

    Xu, Evans and Qi 2018, "Feature Squeezing: Detecting Adversarial Examples in Deep Neural
    Networks".
    """

    # Up to 15, a count of the square's pixels fits in a byte.
    size: Annotated[int, Field(ge=2, le=15)] = 3

    def apply(self, pixels: Pixels) -> Pixels:
        _, height, width, _ = pixels.shape
        margins = (self.size // 2, (self.size - 1) // 2)
        padded = np.pad(pixels, ((0, 0), margins, margins, (0, 0)), mode="symmetric")
        neighbours = [
            padded[:, top : top + height, left : left + width]
            for top, left in np.ndindex(self.size, self.size)
        ]
        # The median is the highest level that half the square reaches. Finding it bit by bit
        # takes only whole-array comparisons, which are far quicker than sorting each square.
        median = np.zeros(pixels.shape, np.uint8)
        for bit in (128, 64, 32, 16, 8, 4, 2, 1):
            level = median | bit
            reached = np.zeros_like(median)
            for neighbour in neighbours:
                reached += (neighbour >= level).view(np.uint8)
            median |= (reached >= (len(neighbours) + 1) // 2) * np.uint8(bit)
        return median

    def smooth_form(self, images: Tensor) -> Tensor:
        """The gradient goes to the pixel that is the median."""
        margins = (self.size // 2, (self.size - 1) // 2)
        rows, columns = (np.pad(range(side), margins, "symmetric") for side in images.shape[2:])
        padded = images[:, :, rows][:, :, :, columns]
        squares = padded.unfold(2, self.size, 1).unfold(3, self.size, 1).flatten(4)
        return squares.kthvalue(self.size**2 // 2 + 1).values


@dataclass(frozen=True)
class Blur(Filter):
    """Blur with a Gaussian kernel.

    Its deviation is `sigma` pixels and it ends at four deviations. Edges are mirrored.
    """

    sigma: Annotated[Positive, Field(le=32)] = 1.0

    def apply(self, pixels: Pixels) -> Pixels:
        # SciPy would truncate after each axis if it wrote bytes.
        blurred = gaussian_filter(pixels, self.sigma, axes=(1, 2), output=np.float32)
        return np.asarray(blurred.round(), np.uint8)

    def smooth_form(self, images: Tensor) -> Tensor:
        rows, columns = (
            torch.from_numpy(gaussian_filter(np.eye(side), self.sigma, axes=0)).to(images)
            for side in images.shape[2:]
        )
        return rows @ images @ columns.T


@dataclass(frozen=True)
class BitDepth(Filter):
    """Keep fewer bits of each colour channel.

    x becomes round(Lx) / L, with x in [0, 1] and L = 2^`bits` − 1.

    Xu, Evans and Qi 2018, "Feature Squeezing: Detecting Adversarial Examples in Deep Neural
    Networks".
    """

    bits: Annotated[int, Field(ge=1, le=8)] = 4

    def apply(self, pixels: Pixels) -> Pixels:
        top = 2**self.bits - 1
        table = (np.round(np.arange(256) * top / 255) * 255 / top).round().astype(np.uint8)
        # Indexing the table would first widen every byte to 64 bits.
        squeezed = bytearray(pixels.data).translate(table.tobytes())
        return np.frombuffer(squeezed, np.uint8).reshape(pixels.shape)
