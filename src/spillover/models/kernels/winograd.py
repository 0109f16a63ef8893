"""3×3 convolutions in a quarter of the multiplications, for float32 on a CPU.

Each 4×4 tile of the output is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A, for the 6×6 patch d under it. Summed over
channels, the 36 products are 36 matrix products.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import uintp
from torch import Tensor

from spillover.models.kernels.direct import DirectKernel
from spillover.models.kernels.simd import compiles_with
from spillover.support.process.compiling import compiled

_TILE, _PATCH = 4, 6
_FEWEST_CHANNELS = 32
# Few enough to stay in the cache, and enough to repay reading the weights.
_TILES_AT_ONCE = 96
# Measured in multiply-adds of a direct convolution: each product, and each value transformed.
_PRODUCT_COST, _TRANSFORM_COST = 1.3, 48 if compiles_with("avx512f") else 24


def _transforms() -> list[Any]:
    """Aᵀ, G and Bᵀ, from evaluating polynomials at five points and at infinity."""
    points = np.array([0, 1, -1, 0.5, -2])

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(_PATCH))
    matrices = evaluation(_TILE).T, evaluation(3), interpolation.T
    return [np.ascontiguousarray(matrix, np.float32) for matrix in matrices]


_AT, _G, _BT = _transforms()
# With columns of zeros, so that it takes a tile from the corner of a patch.
_A = np.ascontiguousarray(np.pad(_AT.T, ((0, 0), (0, _PATCH - _TILE))))
# G w Gᵀ, as one product with the nine taps.
_GG = np.kron(_G, _G)
_compiled = compiled(fastmath={"contract"})


def relative_time(
    weight: Tensor, stride: Sequence[int], shape: torch.Size, fetching: float, threads: int
) -> float:
    """The expected time for inputs of this shape, as a share of a direct convolution's arithmetic.

    `fetching` is the time to read that convolution's weights from memory, in the same unit.
    """
    (outputs, channels, *size), (height, width) = weight.shape, shape[2:]
    fits = (weight.dtype, *size, *stride) == (torch.float32, 3, 3, 1, 1)
    if not fits or min(outputs, channels) < _FEWEST_CHANNELS:
        return np.inf
    products = _tiles(height) * _tiles(width) * _PATCH**2 / (9 * height * width)
    # The transforms have one thread, and the products have all `threads`.
    transforms = _TRANSFORM_COST * (1 / channels + 1 / outputs) * threads
    return products * (_PRODUCT_COST + transforms) + fetching * _PATCH**2 / 9


class WinogradKernel:
    """A stride-1 convolution, with channels-last output."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: Sequence[int]) -> None:
        self._multiply = DirectKernel(partial(_transformed, weight.detach()), groups=_PATCH**2)
        self._bias = (weight.new_zeros(len(weight)) if bias is None else bias.detach()).numpy()
        self._padding = padding

    def __call__(self, inputs: Tensor) -> Tensor:
        sides = (
            side + 2 * pad - 2 for side, pad in zip(inputs.shape[2:], self._padding, strict=True)
        )
        shape = len(inputs), len(self._bias), *sides
        output = torch.empty(shape, dtype=inputs.dtype, memory_format=torch.channels_last)
        source, result = _pixels(inputs), _pixels(output)
        for block in _blocks(output.shape):
            patches = block.patches(source, self._padding, _BT)
            products = self._multiply(patches.view(1, len(patches), 1, -1).permute(0, 3, 1, 2))
            by_tile = _pixels(products).reshape(len(patches), _PATCH**2, -1)
            _from_products(by_tile, self._bias, block.first, block.per_image, result)
        return output


def _transformed(weight: Tensor) -> Tensor:
    """G w Gᵀ, as a 1×1 convolution with a group for each of the 36 products."""
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return (torch.from_numpy(_GG) @ taps).view(-1, weight.shape[1], 1, 1)


def weight_gradient(inputs: Tensor, gradient: Tensor, padding: Sequence[int]) -> Tensor:
    """Gᵀ[Σ (A y Aᵀ) ⊙ (Bᵀ d B)]G, summed over the tiles y of the output's gradient."""
    source, slopes = _pixels(inputs), _pixels(gradient)
    sums = inputs.new_empty(_PATCH**2, gradient.shape[1], inputs.shape[1])
    for block in _blocks(gradient.shape):
        tiles, patches = block.patches(slopes, (0, 0), _A), block.patches(source, padding, _BT)
        sums.baddbmm_(tiles.permute(1, 2, 0), patches.transpose(0, 1), beta=int(block.first > 0))
    taps = torch.from_numpy(_GG).T @ sums.flatten(1)
    return taps.view(3, 3, *sums.shape[1:]).permute(2, 3, 0, 1)


class _Block(NamedTuple):
    """Some bands. A band is one row of tiles, and bands are numbered through the whole batch."""

    first: int
    bands: int
    per_image: int
    columns: int

    def patches(self, pixels: Any, padding: Sequence[int], mix: Any) -> Tensor:
        """mix · d · mixᵀ for each patch d, as tiles × 36 × channels."""
        found = torch.empty(
            self.bands, self.columns, _PATCH**2, pixels.shape[3], dtype=torch.float32
        )
        top, left = padding
        _to_patches(pixels, top, left, self.first, self.per_image, mix, found.numpy())
        return found.flatten(0, 1)


def _blocks(output_shape: torch.Size) -> Iterator[_Block]:
    per_image, columns = map(_tiles, output_shape[2:])
    bands = output_shape[0] * per_image
    at_once = -(-bands // max(bands * columns // _TILES_AT_ONCE, 1))
    for first in range(0, bands, at_once):
        yield _Block(first, min(at_once, bands - first), per_image, columns)


def _pixels(maps: Tensor) -> Any:
    """N×H×W×C, in the same memory if the maps are channels-last."""
    return np.ascontiguousarray(maps.detach().numpy().transpose(0, 2, 3, 1))


def _tiles(side: int) -> int:
    return -(-side // _TILE)


@_compiled
def _blend(out: Any, to: int, values: Any, at: int, stride: int, mix: Any, length: int) -> None:
    """One run of `out` becomes a weighted sum of six runs of `values`, `stride` apart."""
    # Unsigned indices need no check for negatives, which would keep the loop from vectorising.
    start, first, gap = uintp(to), uintp(at), uintp(stride)
    weights = mix[0], mix[1], mix[2], mix[3], mix[4], mix[5]
    for offset in range(uintp(length)):
        total = np.float32(0)
        for run in range(_PATCH):
            total += weights[run] * values[first + uintp(run) * gap + offset]
        out[start + offset] = total


@_compiled
def _to_patches(
    pixels: Any, top: int, left: int, first: int, per_image: int, mix: Any, patches: Any
) -> None:
    """Down a whole band, then across each of its patches."""
    _, height, width, channels = pixels.shape
    bands, columns, _, _ = patches.shape
    line = (columns * _TILE + 2) * channels
    padded, blended = np.zeros(_PATCH * line, np.float32), np.empty(line, np.float32)
    source, out = pixels.reshape(-1), patches.reshape(-1)
    for band in range(bands):
        image, own_band = divmod(first + band, per_image)
        for i in range(_PATCH):
            y = own_band * _TILE + i - top
            to, at = i * line + left * channels, (image * height + y) * width * channels
            for offset in range(uintp(width * channels)):
                padded[uintp(to) + offset] = source[uintp(at) + offset] if 0 <= y < height else 0
        for i in range(_PATCH):
            _blend(blended, 0, padded, 0, line, mix[i], line)
            for column in range(columns):
                to = ((band * columns + column) * _PATCH + i) * _PATCH * channels
                at = column * _TILE * channels
                for j in range(_PATCH):
                    _blend(out, to + j * channels, blended, at, channels, mix[j], channels)


@_compiled
def _from_products(products: Any, bias: Any, first: int, per_image: int, output: Any) -> None:
    """Aᵀ m A for each tile, plus the bias."""
    _, height, width, channels = output.shape
    columns, line = -(-width // _TILE), _PATCH * channels
    # Every output takes the product at the point (1, 1) with a weight of 1.
    for tile in range(len(products)):
        for channel in range(channels):
            products[tile, _PATCH + 1, channel] += bias[channel]
    blended = np.empty(line, np.float32)
    source, out = products.reshape(-1), output.reshape(-1)
    for tile in range(len(products)):
        band, column = divmod(tile, columns)
        image, own_band = divmod(first + band, per_image)
        for y in range(own_band * _TILE, min((own_band + 1) * _TILE, height)):
            _blend(blended, 0, source, tile * _PATCH * line, line, _AT[y % _TILE], line)
            for x in range(column * _TILE, min((column + 1) * _TILE, width)):
                to = ((image * height + y) * width + x) * channels
                _blend(out, to, blended, 0, channels, _AT[x % _TILE], channels)
