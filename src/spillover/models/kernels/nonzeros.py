"""Where the nonzero values of a map are, in the form that a sparse convolution reads fastest.

A pixel's channels are taken a word at a time. float32 values stay where they are, with a mark for
each. bfloat16 values are multiplied in pairs, so they are first moved next to each other.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp
from numba.extending import overload

from spillover.models.kernels.simd import RUN, list_nonzero, lowest_bit, nonzero_bits, prefetch
from spillover.models.kernels.simd_sums import add_row, add_two_rows
from spillover.support.process.compiling import compiled

WORDS = {4: 64, 2: 128}
"""The channels in a word, by the bytes in a value."""
_MARKED, _LISTED = WORDS.values()

_compiled = compiled()


class Marked(NamedTuple):
    values: Any
    marks: Any
    """For each word and pixel, a bit for each channel."""


class Listed(NamedTuple):
    pairs: Any
    """Two values in each. A zero partners an odd one, and a pair of zeros ends each word."""
    offsets: Any
    """For each value, where its row lies in the word's weights."""
    starts: Any
    """For each word and pixel, its first pair."""


def find_nonzeros(values: Any, width: int) -> Marked | Listed:
    """In pixels × channels, for weights whose rows are `width` long."""
    if values.dtype == np.float32:
        return Marked(values, _mark(values))
    starts = np.empty((-(-values.shape[1] // _LISTED), len(values)), np.intp)
    kept, offsets = np.empty((2, values.size + 2 * starts.size), np.uint16)
    _list(values, np.arange(_LISTED, dtype=np.uint16) * width, kept, offsets, starts)
    return Listed(kept.view(np.int32), offsets, starts)


def add_word(
    sums: Any, rows: Any, top: int, width: int, nonzeros: Any, word: int, pixel: int
) -> Any:
    """The sums plus each value of this word, times its row after `top`."""
    raise TypeError("add_word runs only in compiled code")


@overload(add_word)
def _for_its_form(
    sums: Any, rows: Any, top: int, width: int, nonzeros: Any, word: int, pixel: int
) -> Any:
    return _add_marked if nonzeros.instance_class is Marked else _add_listed


def _add_marked(
    sums: Any, rows: Any, top: int, width: int, nonzeros: Any, word: int, pixel: int
) -> Any:
    values, marks = nonzeros.values, nonzeros.marks[uintp(word), uintp(pixel)]
    first = word * _MARKED
    for run in range(_MARKED // RUN):
        prefetch(values, (pixel + 4) * values.shape[1] + first + run * RUN)
    while marks:
        lowest = lowest_bit(marks)
        sums = add_row(
            sums, rows, top + lowest * width, values[uintp(pixel), uintp(first + lowest)]
        )
        marks &= marks - np.uint64(1)
    return sums


def _add_listed(
    sums: Any, rows: Any, top: int, width: int, nonzeros: Any, word: int, pixel: int
) -> Any:
    pairs, offsets, starts = nonzeros
    pair = starts[uintp(word), uintp(pixel)]
    # A counted loop would be unrolled, and each branch for its remainder is a wrong guess more.
    while pairs[uintp(pair)]:
        first, second = offsets[uintp(2 * pair)], offsets[uintp(2 * pair + 1)]
        sums = add_two_rows(sums, rows, top + first, top + second, pairs[uintp(pair)])
        pair += 1
    return sums


@_compiled
def _mark(values: Any) -> Any:
    pixels, channels = values.shape
    marks = np.zeros((-(-channels // _MARKED), pixels), np.uint64)
    for pixel in range(pixels):
        for channel in range(uintp(0), uintp(channels), uintp(RUN)):
            bits = nonzero_bits(values, pixel * channels + np.intp(channel))
            marks[channel // uintp(_MARKED), pixel] |= bits << channel % uintp(_MARKED)
    return marks


@_compiled
def _list(values: Any, places: Any, kept: Any, offsets: Any, starts: Any) -> None:
    pixels, channels = values.shape
    count = 0
    for word in range(len(starts)):
        first = word * _LISTED
        for pixel in range(pixels):
            starts[word, pixel] = count >> 1
            for channel in range(0, min(_LISTED, channels - first), 2 * RUN):
                at = pixel * channels + first + channel
                prefetch(values, at + 4 * channels)
                count += list_nonzero(kept, offsets, count, values, at, places, channel)
            kept[uintp(count)] = offsets[uintp(count)] = 0
            count += count & 1
            kept[uintp(count)] = kept[uintp(count + 1)] = 0
            count += 2
