"""The compiled HOG kernel.

Real images hold many gradients that lie on the edge between two bins. There the last bit of the
grey value and of the arctangent picks the bin, and NumPy's last bit depends on the processor. So
the kernel rounds grey values as this machine's NumPy does, looks every clear direction up in a
table, and leaves the few that touch an edge to NumPy's own arctangent.
"""

from functools import cache, lru_cache
from typing import Any, Literal, get_args

import numpy as np
from numba import float32, float64, uint16, uintp
from numba.extending import intrinsic
from numpy.typing import NDArray

from spillover.support.process.compiling import compiled

BlockNorm = Literal["L1", "L1-sqrt", "L2", "L2-Hys"]
BLOCK_NORMS: tuple[BlockNorm, ...] = get_args(BlockNorm)
Array = NDArray[Any]

_L1, _L1_SQRT, _L2, _L2_HYS = range(len(BLOCK_NORMS))
EPSILON = 1e-5
HYS_CEILING = 0.2

_LEVEL = 1 / 255
_RED, _GREEN, _BLUE = LUMINANCE = (0.2125, 0.7154, 0.0721)
# The ways in which BLAS libraries add up those three products.
_UNFUSED, _FUSED_FROM_RED, _FUSED_FROM_GREEN = _ROUNDINGS = range(3)

# A gradient that points into the upper half-plane has a lean, dx / (|dx| + |dy|), which falls from
# 1 to −1 as its angle rises from 0° to 180°. The table has a slot for each small range of leans,
# and one for each axis.
_SLOTS_PER_UNIT = 4096
_HORIZONTAL = 2 * _SLOTS_PER_UNIT + 1
_VERTICAL = _HORIZONTAL + 1
_ON_AN_EDGE = -1

# Loops index with `uintp` where that spares Numba its test for a negative index.
_compiled = compiled(error_model="numpy")
_compiled_sums = compiled(error_model="numpy", fastmath={"reassoc"})


def describe(
    images: Array, orientations: int, cell: int, block: int, norm: BlockNorm, out: Array
) -> None:
    """Write the features of N×H×W×3 or N×H×W images, bytes or floats, into the rows of `out`."""
    count, height, width = images.shape[:3]
    # The last bin takes the votes that scikit-image drops.
    histograms = np.zeros((count, height // cell, width // cell, orientations + 1), np.float32)
    starts, dy, dx = _vote(
        _kernel_input(images),
        _numpy_rounding(),
        _bin_table(orientations),
        cell,
        histograms,
    )
    votes = np.hypot(dy, dx).astype(np.float32)
    np.add.at(histograms.reshape(-1), starts + _bins(dy, dx, orientations), votes)
    _normalise(histograms[..., :-1] / cell**2, block, BLOCK_NORMS.index(norm), out)


def _kernel_input(images: Array) -> Array:
    """Colour bytes as they are, and anything else as grey floats."""
    images = np.ascontiguousarray(images)
    if images.dtype == np.uint8:
        images = images if images.ndim == 4 else images * _LEVEL
    elif images.ndim == 4:
        images = images @ np.array(LUMINANCE, images.dtype)
    view = images.view()
    view.flags.writeable = False  # Numba would compile once for each value of this flag.
    return view


def _bins(dy: Array, dx: Array, orientations: int) -> Array:
    """Each gradient's bin, rounded as in scikit-image; `orientations` where it has none."""
    upper_edges = np.float32(180 / orientations) * np.arange(1, orientations + 1, dtype=np.float32)
    return np.searchsorted(upper_edges, np.rad2deg(np.arctan2(dy, dx)) % 180, side="right")


@lru_cache(maxsize=32)
def _bin_table(orientations: int) -> Array:
    """The bin of each slot."""
    slots = np.arange(_HORIZONTAL)
    margin = 0.05  # Far wider than the error of a lean in float32.
    leans = np.stack([slots - margin, slots + 1 + margin]) / _SLOTS_PER_UNIT - 1
    first, last = _bins(1 - np.abs(leans), leans, orientations)
    clear = (first == last) & (np.abs(leans) < 1).all(axis=0)
    axes = _bins(np.array([0.0, 1.0]), np.array([1.0, 0.0]), orientations)
    return np.concatenate([np.where(clear, first, _ON_AN_EDGE), axes]).astype(np.int16)


@cache
def _numpy_rounding() -> int:
    """The rounding that reproduces NumPy's product of pixels and weights, as `rgb2gray` has it."""
    probe = _kernel_input(np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3), np.uint8))
    expected = _kernel_input(probe * _LEVEL).ravel()
    matches = [
        np.sum(_to_grey(probe.ravel(), rounding, np.empty_like(expected)) == expected)
        for rounding in _ROUNDINGS
    ]
    return int(np.argmax(matches))


def _define_fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    return float64(float64, float64, float64), lambda _, builder, __, terms: builder.fma(*terms)


_fma: Any = intrinsic(_define_fma)  # a × b + c, rounded once.


@_compiled
def _to_grey(levels: Array, rounding: int, grey: Array) -> Array:
    """Fill `grey` from flat RGB bytes, and return it."""
    for p in range(len(grey)):
        r, g, b = levels[3 * p] * _LEVEL, levels[3 * p + 1] * _LEVEL, levels[3 * p + 2] * _LEVEL
        if rounding == _FUSED_FROM_RED:
            grey[p] = _fma(b, _BLUE, _fma(g, _GREEN, r * _RED))
        elif rounding == _FUSED_FROM_GREEN:
            grey[p] = _fma(b, _BLUE, _fma(r, _RED, g * _GREEN))
        else:
            grey[p] = r * _RED + g * _GREEN + b * _BLUE
    return grey


@_compiled
def _differentiate(grey: Array, width: int, dy: Array, dx: Array) -> None:
    """Central differences of a flat image. `dy` and `dx` come with their borders at zero."""
    below, inner = grey[2 * width :], dy[width:]
    for p in range(len(below)):
        inner[p] = below[p] - grey[p]
    right, inner = grey[2:], dx[1:]
    for p in range(len(right)):
        inner[p] = right[p] - grey[p]
    for row in range(len(grey) // width):
        dx[row * width] = dx[row * width + width - 1] = 0


@_compiled
def _to_polar(dy: Array, dx: Array, magnitudes: Array, slots: Array) -> None:
    for p in range(len(dy)):
        y, x = float32(dy[p]), float32(dx[p])
        magnitudes[p] = np.sqrt(y * y + x * x)
        lean = (-x if y < 0 else x) / (abs(x) + abs(y))
        slot = uint16((lean + float32(1)) * float32(_SLOTS_PER_UNIT))
        slots[p] = _HORIZONTAL if y == 0 else _VERTICAL if x == 0 else slot


@_compiled
def _vote(
    images: Array, rounding: int, table: Array, cell: int, histograms: Array
) -> tuple[Array, Array, Array]:
    """Add each gradient's magnitude to its bin of its cell, unless it touches an edge.

    For those that do, return where their cell starts in the flat histograms, and their dy and dx.
    """
    count, rows, columns, bins = histograms.shape
    height, width = images.shape[1:3]
    area = height * width
    totals = histograms.ravel()
    scratch, dy, dx = np.zeros(area), np.zeros(area), np.zeros(area)
    magnitudes, slots = np.empty(area, np.float32), np.empty(area, np.uint16)
    edge_starts = np.empty(count * area, np.int64)
    edge_dy, edge_dx = np.empty(count * area), np.empty(count * area)
    on_edges = 0
    for i in range(count):
        flat = images[i].ravel()
        grey = _to_grey(flat, rounding, scratch) if images.ndim == 4 else flat
        _differentiate(grey, width, dy, dx)
        _to_polar(dy, dx, magnitudes, slots)
        for y in range(rows * cell):
            start = (i * rows + y // cell) * columns * bins
            for left in range(y * width, y * width + columns * cell, cell):
                for p in range(uintp(left), uintp(left + cell)):
                    direction = table[slots[p]]
                    if direction != _ON_AN_EDGE:
                        totals[uintp(start + direction)] += magnitudes[p]
                    else:
                        edge_starts[on_edges] = start
                        edge_dy[on_edges], edge_dx[on_edges] = dy[p], dx[p]
                        on_edges += 1
                start += bins
    return edge_starts[:on_edges], edge_dy[:on_edges], edge_dx[:on_edges]


@_compiled_sums
def _normalise(histograms: Array, block: int, norm: int, out: Array) -> None:
    """Write each image's overlapping blocks of cells into its row of `out`, each normalised."""
    count, rows, columns, bins = histograms.shape
    totals, features = histograms.ravel(), out.ravel()
    run = block * bins
    end = 0
    for i in range(count):
        for row in range(rows - block + 1):
            for column in range(columns - block + 1):
                start = end
                for y in range(row, row + block):
                    source = ((i * rows + y) * columns + column) * bins
                    for k in range(run):
                        features[uintp(end + k)] = totals[uintp(source + k)]
                    end += run
                values = features[start:end]
                total = float32(0)
                if norm in (_L1, _L1_SQRT):
                    for k in range(len(values)):
                        total += values[k]
                    scale = float32(1) / (total + float32(EPSILON))
                else:
                    for k in range(len(values)):
                        total += values[k] * values[k]
                    scale = float32(1) / np.sqrt(total + float32(EPSILON**2))
                if norm == _L2_HYS:
                    total = float32(0)
                    for k in range(len(values)):
                        values[k] = min(values[k] * scale, float32(HYS_CEILING))
                        total += values[k] * values[k]
                    scale = float32(1) / np.sqrt(total + float32(EPSILON**2))
                for k in range(len(values)):
                    values[k] = (
                        np.sqrt(values[k] * scale) if norm == _L1_SQRT else values[k] * scale
                    )
