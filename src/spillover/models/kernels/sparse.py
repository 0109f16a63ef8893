"""Convolutions that skip the zeros in their input, on a CPU.

ReLUs zero most activations, and the same entries of the gradient. Only the rows of the weights
that meet a nonzero channel are multiplied. A panel of outputs stays in the registers, and its
weights for one word of channels stay in the first cache.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numba import uintp
from torch import Tensor

from spillover.models.kernels.nonzeros import WORDS, add_word, find_nonzeros
from spillover.models.kernels.simd import RUN, compiles_with, prefetch
from spillover.models.kernels.simd_sums import for_interleaving, load_sums, store_sums
from spillover.support.process.compiling import compiled

_PIXELS_AT_ONCE = 256
_VALUES_SAMPLED = 509
_CACHE_LINE, _LINES_AHEAD = 64, 3

_compiled = compiled()


class _Costs(NamedTuple):
    """For each panel, measured in multiply-adds of a dense convolution of the same kind."""

    word: float
    value: float
    product: float
    widths: tuple[int, ...]
    """Of the panels that fit the registers."""
    finding: float = 0
    """For each input, once for all panels."""


@cache
def _costs(dtype: torch.dtype) -> _Costs | None:
    """None where the kernel cannot run, or is not known to gain."""
    if dtype == torch.bfloat16:
        # AMX multiplies dense matrices many times faster than vectors can.
        able = compiles_with("avx512bf16", "avx512vbmi2") and not torch.cpu._is_amx_tile_supported()
        return _Costs(2400, 60, 1.24, (128, 96, 64), finding=18) if able else None
    if compiles_with("avx512f"):
        return _Costs(1100, 68, 0.5, (128, 96, 64, 48))
    return _Costs(580, 14, 1, (96, 80, 64, 48)) if compiles_with("avx2") else None


def density(inputs: Tensor) -> float:
    """About what share of these channels-last values is not zero."""
    values = _rows_of(inputs).ravel()
    sample = values[:: len(values) // _VALUES_SAMPLED | 1]
    return int(np.count_nonzero(sample)) / len(sample)


def relative_time(
    weight: Tensor,
    stride: Sequence[int],
    shape: torch.Size,
    density: float,
    fetching: float,
    threads: int,
) -> float:
    """The expected time for inputs of this shape and density, as a share of dense arithmetic's.

    `fetching` is the time to read all the weights from memory, in the same unit.
    """
    (outputs, channels, *size), costs = weight.shape, _costs(weight.dtype)
    whole_lines = channels * weight.itemsize % _CACHE_LINE == 0
    if not (costs and shape.numel() and shape[1] == channels and whole_lines):
        return np.inf
    width, words = _width_for(outputs, weight.dtype), -(-channels // WORDS[weight.itemsize])
    panel = words * costs.word + density * channels * (costs.value + width * costs.product)
    finding = costs.finding * math.prod(stride) / (outputs * math.prod(size))
    arithmetic = -(-outputs // width) * panel / (channels * outputs) + finding
    inside = math.prod(min(side / taps, 1) for side, taps in zip(shape[2:], size, strict=True))
    # This kernel has one thread, and the others have them all.
    time = arithmetic * threads + fetching * min(density * shape.numel() / channels, 1)
    return float(time * inside)


class SparseKernel:
    """A convolution with channels-last input and output."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, padding: Sequence[int], stride: Sequence[int]
    ) -> None:
        self._outputs, channels, *size = weight.shape
        self._geometry = tuple(zip(size, padding, stride, strict=True))
        self._width = width = _width_for(self._outputs, weight.dtype)
        word = WORDS[weight.itemsize]
        spare = -self._outputs % width
        padded = F.pad(weight.detach().flatten(2), (0, 0, 0, -channels % word, 0, spare))
        blocks = padded.unflatten(1, (-1, word)).unflatten(0, (-1, width))
        rows = blocks.permute(0, 2, 4, 3, 1)
        rows = rows if weight.dtype == torch.float32 else for_interleaving(rows)
        self._weight = _array(rows.contiguous().flatten(3))
        bias = weight.new_zeros(self._outputs) if bias is None else bias.detach()
        self._bias = F.pad(bias.float(), (0, spare)).numpy()

    def __call__(self, inputs: Tensor) -> Tensor:
        count, _, *sides = inputs.shape
        down, across = (
            (side, (side + 2 * padding - size) // stride + 1, size, padding, stride)
            for side, (size, padding, stride) in zip(sides, self._geometry, strict=True)
        )
        shape = count, self._outputs, down[1], across[1]
        output = torch.empty(shape, dtype=inputs.dtype, memory_format=torch.channels_last)
        # From torch, whose memory starts on a cache line.
        sums = torch.empty(2 * _PIXELS_AT_ONCE, self._width, dtype=torch.float32).numpy()
        runs = (0,) * (self._width // RUN)
        nonzeros, result = find_nonzeros(_rows_of(inputs), self._width), _rows_of(output)
        _convolve(nonzeros, down, across, self._weight, self._bias, sums, runs, result)
        return output


@cache
def _width_for(outputs: int, dtype: torch.dtype) -> int:
    if not (costs := _costs(dtype)):
        return 4 * RUN
    return min(costs.widths, key=lambda w: -(-outputs // w) * (w * costs.product + 2 * costs.value))


def _rows_of(maps: Tensor) -> Any:
    """A row of channels for each pixel of channels-last maps, in the same memory."""
    return _array(maps).transpose(0, 2, 3, 1).reshape(-1, maps.shape[1])


def _array(values: Tensor) -> Any:
    """NumPy has no bfloat16, so those values go as integers."""
    return (values.view(torch.int16) if values.dtype == torch.bfloat16 else values.detach()).numpy()


@_compiled
def _sources(first: int, last: int, down: Any, across: Any) -> Any:
    """For each tap, the input pixel that each of these output pixels reads, or −1 for padding."""
    height, new_height, tall, top, step_down = down
    width, new_width, wide, left, step_across = across
    sources = np.full((tall * wide, last - first), -1)
    for pixel in range(first, last):
        line, column = divmod(pixel, new_width)
        image, line = divmod(line, new_height)
        for i in range(tall):
            for j in range(wide):
                y, x = line * step_down + i - top, column * step_across + j - left
                if 0 <= y < height and 0 <= x < width:
                    sources[i * wide + j, pixel - first] = (image * height + y) * width + x
    return sources


@_compiled
def _convolve(
    nonzeros: Any, down: Any, across: Any, weight: Any, bias: Any, sums: Any, runs: Any, output: Any
) -> None:
    panels, words, taps, size = weight.shape
    (pixels, outputs), width = output.shape, len(runs) * RUN
    line, spilled = _CACHE_LINE // weight.itemsize, np.empty(width, output.dtype)
    blocks = max(pixels // _PIXELS_AT_ONCE, 1)
    for block in range(blocks):
        first, last = pixels * block // blocks, pixels * (block + 1) // blocks
        sources = _sources(first, last, down, across)
        for panel, word, tap in np.ndindex(panels, words, taps):
            top, start = ((panel * words + word) * taps + tap) * size, panel * width
            opens, closes = word + tap == 0, word + tap == words + taps - 2
            for row in range(last - first):
                # The next weights are read in no order, which the processor cannot foresee.
                for run in range(_LINES_AHEAD):
                    prefetch(weight, top + size + min((_LINES_AHEAD * row + run) * line, size))
                source = sources[uintp(tap), uintp(row)]
                if source < 0 and not (opens or closes):
                    continue
                total = (
                    load_sums(bias, start, runs) if opens else load_sums(sums, row * width, runs)
                )
                if source >= 0:
                    total = add_word(total, weight, top, width, nonzeros, word, source)
                if not closes:
                    store_sums(sums, row * width, total)
                elif start + width <= outputs:
                    store_sums(output, (first + row) * outputs + start, total)
                else:
                    store_sums(spilled, 0, total)
                    for column in range(uintp(outputs - start)):
                        output[uintp(first + row), uintp(start) + column] = spilled[column]
