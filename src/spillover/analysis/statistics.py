"""Rates and paired differences, with the image as the unit of sampling.

The arrays are targets × images, and each entry is a count over seeds. Every target has the same
weight. docs/statistics.md gives the formulas.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

Array = NDArray[Any]

ALPHA = 0.05
INCONCLUSIVE = "inconclusive"
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
# Two imagined images that disagree keep a variance from collapsing when events are rare.
_PSEUDO_IMAGES = 2


class Rate(NamedTuple):
    rate: float
    low: float
    high: float
    n: int

    @classmethod
    def bare(cls, rate: float) -> "Rate":
        """A value with no interval."""
        return cls(rate, math.nan, math.nan, 0)


class Difference(NamedTuple):
    """A paired difference of two rates, with its 95% interval, on `n` distinct images."""

    difference: float
    low: float
    high: float
    p_value: float
    n: int


class _Mean(NamedTuple):
    value: float
    squares: float
    """The sum over images of squared deviations from `value`."""
    size: float
    """How many equally weighted images the sample is worth (Kish's effective size)."""
    n: int


def wilson(rate: Any, n: Any) -> tuple[Any, Any]:
    """Wilson's 95% interval, for numbers or arrays. A rate of NaN gives NaN."""
    centre = n * rate + _Z**2 / 2
    half = _Z * np.sqrt(n * rate * (1 - rate) + _Z**2 / 4)
    low, high = (centre - half) / (n + _Z**2), (centre + half) / (n + _Z**2)
    # Rounding must not put the rate outside its own interval.
    return np.clip(low, 0, rate), np.clip(high, rate, 1)


def mean_rate(hits: Array, trials: Array) -> Rate:
    """The mean of the targets' rates, with Wilson's interval at the effective sample size.

    For one target and one seed, this is Wilson's interval exactly.
    """
    if not trials.any():
        return Rate(math.nan, math.nan, math.nan, 0)
    rate, squares, size, n = _mean(hits, trials)
    all_or_nothing = size * rate * (1 - rate)
    effective_size = size * (all_or_nothing + _PSEUDO_IMAGES) / (squares + _PSEUDO_IMAGES)
    low, high = wilson(rate, effective_size)
    return Rate(rate, float(low), float(high), n)


def paired_difference(hits_a: Array, hits_b: Array, trials: Array) -> Difference:
    """The mean over targets of a's rate less b's, where both had the same `trials`.

    For one target and one seed, this is Bonett and Price's interval and McNemar's exact test.
    """
    if not trials.any():
        return Difference(math.nan, math.nan, math.nan, math.nan, 0)
    gains = hits_a.astype(np.int64) - hits_b
    difference, squares, size, n = _mean(gains, trials)
    total = size * difference
    squares_about_zero = squares + size * difference**2 + _PSEUDO_IMAGES
    padded = size + _PSEUDO_IMAGES
    half = _Z * math.sqrt(squares_about_zero - total**2 / padded)
    low, high = max((total - half) / padded, -1.0), min((total + half) / padded, 1.0)
    if _one_outcome_an_image(gains, trials):
        signs = gains.sum(axis=0)
        p_value = mcnemar(int((signs > 0).sum()), int((signs < 0).sum()))
    else:
        p_value = math.erfc(abs(total) / math.sqrt(2 * squares_about_zero))
    return Difference(difference, min(low, difference), max(high, difference), p_value, n)


def mcnemar(only_a: int, only_b: int) -> float:
    """The exact two-sided p-value, from the counts of images on which a and b disagree."""
    if only_a == only_b:
        return 1.0
    return min(1.0, 2 * float(bdtr(min(only_a, only_b), only_a + only_b, 0.5)))


def holm(p_values: Sequence[float] | Array) -> Array:
    """Holm's adjusted p-values. NaN stays NaN, and does not count as a test."""
    raw = np.asarray(p_values, dtype=float)
    tests = np.count_nonzero(~np.isnan(raw))
    order = np.argsort(raw)[:tests]
    adjusted = np.full_like(raw, np.nan)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(tests, 0, -1))
    return adjusted.clip(max=1)


def verdict(difference: float, p_value: float) -> str:
    if p_value < ALPHA:
        return "higher" if difference > 0 else "lower"
    return INCONCLUSIVE


def _mean(hits: Array, trials: Array) -> _Mean:
    totals = trials.sum(axis=1)
    hits, trials, totals = hits[totals > 0], trials[totals > 0], totals[totals > 0]
    rates = hits.sum(axis=1) / totals
    shares = 1 / (len(totals) * totals[:, None])
    weights = (shares * trials).sum(axis=0)
    influence = (shares * (hits - rates[:, None] * trials)).sum(axis=0)
    size = 1 / float(np.square(weights).sum())
    squares = size**2 * float(np.square(influence).sum())
    return _Mean(float(rates.mean()), squares, size, int(np.count_nonzero(weights)))


def _one_outcome_an_image(gains: Array, trials: Array) -> bool:
    """Whether each image has equal weight, and is a win, a loss or a tie in all its trials."""
    counts = trials.sum(axis=0)
    most = counts.max()
    return bool(
        ((counts == 0) | (counts == most)).all()
        and ((gains == 0).all(axis=0) | (abs(gains.sum(axis=0)) == most)).all()
    )
