import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import binomtest, kstest

from defences.stand_ins import Scripted, draws_for, random_pixels
from spillover.defences.base import ABSTAIN
from spillover.defences.smoothing import Smoothing


@given(st.tuples(st.integers(0, 12), st.integers(11, 40), st.integers(0, 12)))
@example((0, 11, 0))
@example((1, 10, 0))
@example((67, 33, 0))
@example((66, 34, 0))
def test_it_answers_when_the_top_two_counts_differ_significantly(counts):
    pixels = random_pixels(1, 8, 8)
    target = Scripted(*np.eye(3).repeat(counts, axis=0).tolist())
    *_, second, first = sorted(counts)
    expected = np.argmax(counts) if binomtest(first, first + second).pvalue <= 0.001 else ABSTAIN
    assert Smoothing(copies=sum(counts)).predict(target, pixels, draws_for(pixels)) == [expected]


def test_each_copy_has_fresh_unclipped_gaussian_noise():
    pixels = np.full((2, 8, 8, 3), 255, np.uint8)
    target = Scripted()
    Smoothing(copies=20, sigma=0.25).predict(target, pixels, draws_for(pixels))
    noise = (np.stack(target.seen) - 1) / 0.25
    assert noise.shape == (20, *pixels.shape)
    assert kstest(noise.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(noise.reshape(40, -1)) - np.eye(40)).max() < 0.35
