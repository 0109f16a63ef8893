"""Activations of the form x · gate(x), with their slopes from the same pass, in float32 on a CPU.

Torch works out the exponential again on the way back, where a kept slope needs one product.
"""

import math
from typing import Any

import numpy as np

from spillover.support.process.compiling import compiled

_compiled = compiled(fastmath={"contract"}, error_model="numpy")

_ZERO, _HALF, _ONE = map(np.float32, (0, 0.5, 1))
# Beyond it, an exponential counts as zero. Subnormal numbers would slow every later layer.
_FAINTEST = np.float32(-60)
_LOG2_E = np.float32(math.log2(math.e))
# ln 2 in two parts, of which the first has few enough bits to multiply exactly.
_LN2_HIGH, _LN2_LOW = np.float32(355 / 512), np.float32(math.log(2) - 355 / 512)
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))
# Abramowitz and Stegun, "Handbook of Mathematical Functions", 26.2.17: good to 7.5e-8.
_TAIL_SCALE = np.float32(0.2316419)
_TAIL_SERIES = tuple(
    map(np.float32, (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530, 0))
)
_PEAK_DENSITY = np.float32(1 / math.sqrt(2 * math.pi))


@_compiled
def _polynomial(x: Any, series: Any) -> Any:
    total = series[0]
    for term in series[1:]:
        total = total * x + term
    return total


@_compiled
def _falling_exp(x: Any) -> Any:
    """exp(x) for x ≤ 0, with no call that would keep a loop from vectorising."""
    bounded = x if x > _FAINTEST else _FAINTEST
    power = np.floor(bounded * _LOG2_E + _HALF)
    rest = bounded - power * _LN2_HIGH - power * _LN2_LOW
    scale = np.int32((np.int32(power) + 127) << 23).view(np.float32)
    return _polynomial(rest, _EXP_SERIES) * scale if x > _FAINTEST else _ZERO


@_compiled
def sigmoid_gate(values: Any, slopes: Any) -> None:
    """In place, x · sigmoid(x)."""
    for at in range(len(values)):
        x = values[at]
        small = _falling_exp(-abs(x))
        large = _ONE / (_ONE + small)
        gate = large if x > _ZERO else small * large
        values[at] = x * gate
        slopes[at] = gate + x * small * large * large


@_compiled
def normal_gate(values: Any, slopes: Any) -> None:
    """In place, x · Φ(x), with the normal distribution's Φ."""
    for at in range(len(values)):
        x = values[at]
        density = _PEAK_DENSITY * _falling_exp(-_HALF * x * x)
        tail = density * _polynomial(_ONE / (_ONE + _TAIL_SCALE * abs(x)), _TAIL_SERIES)
        gate = _ONE - tail if x > _ZERO else tail
        values[at] = x * gate
        slopes[at] = gate + x * density
