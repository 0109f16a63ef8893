import math

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from spillover.analysis.statistics import holm, mean_rate, paired_difference, verdict, wilson

REPEATS = 400


def pairs(only_a, only_b, both=7, neither=11):
    a = [1] * only_a + [0] * only_b + [1] * both + [0] * neither
    b = [0] * only_a + [1] * only_b + [1] * both + [0] * neither
    return np.array([a]), np.array([b]), np.ones((1, len(a)), int)


def clustered(random, rate, images, targets=4, seeds=3, rho=0.7):
    """Counts over seeds, where an image that fools one target tends to fool the others."""
    ease = math.sqrt(rho) * random.normal(size=images)
    latent = ease + math.sqrt(1 - rho) * random.normal(size=(seeds, targets, images))
    return (latent < stats.norm.ppf(rate)).sum(axis=0)


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (0, 20), (1, 20), (9, 20), (20, 20), (450, 1000)])
def test_one_cell_gets_wilsons_interval(hits, n):
    expected = proportion_confint(hits, n, method="wilson")
    assert wilson(hits / n, n) == pytest.approx(expected, abs=1e-12)
    outcomes = (np.arange(n) < hits)[None].astype(int)
    assert mean_rate(outcomes, np.ones_like(outcomes)) == pytest.approx((hits / n, *expected, n))


@pytest.mark.parametrize(("only_a", "only_b"), [(0, 0), (1, 0), (6, 0), (3, 12), (5, 5), (90, 60)])
def test_one_cell_gets_mcnemars_test_and_bonett_prices_interval(only_a, only_b):
    result = paired_difference(*pairs(only_a, only_b))
    n = only_a + only_b + 18
    p_a, p_b = (only_a + 1) / (n + 2), (only_b + 1) / (n + 2)
    half = stats.norm.ppf(0.975) * math.sqrt((p_a + p_b - (p_a - p_b) ** 2) / (n + 2))
    p_value = reference_mcnemar([[7, only_a], [only_b, 11]], exact=True).pvalue
    expected = ((only_a - only_b) / n, p_a - p_b - half, p_a - p_b + half, p_value, n)
    assert result == pytest.approx(expected)


def test_a_significant_difference_has_an_interval_without_zero():
    for only_a in range(40):
        for only_b in range(only_a):
            result = paired_difference(*pairs(only_a, only_b))
            assert result.p_value >= 0.05 or result.low > 0


def test_identical_seeds_and_targets_add_no_evidence():
    a, b, trials = pairs(12, 4)
    repeated = [3 * np.repeat(counts, 5, axis=0) for counts in (a, b, trials)]
    assert paired_difference(*repeated) == pytest.approx(paired_difference(a, b, trials))
    assert mean_rate(repeated[0], repeated[2]) == pytest.approx(mean_rate(a, trials))


def test_many_images_agree_with_the_paired_t_test():
    random = np.random.default_rng(0)
    a, b = clustered(random, 0.41, 4000), clustered(random, 0.4, 4000)
    result = paired_difference(a, b, np.full_like(a, 3))
    expected = stats.ttest_rel(a.mean(axis=0) / 3, b.mean(axis=0) / 3)
    assert (result.low, result.high) == pytest.approx(expected.confidence_interval(), abs=1e-4)
    assert result.p_value == pytest.approx(expected.pvalue, abs=2e-3)


def test_targets_weigh_the_same_whatever_their_n():
    hits = np.array([[1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
    trials = np.array([[1, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0]])
    assert mean_rate(hits, trials).rate == (0.25 + 1) / 2


def test_no_trials_give_no_estimate():
    nothing = np.zeros((2, 5), int)
    assert mean_rate(nothing, nothing) == pytest.approx([math.nan] * 3 + [0], nan_ok=True)
    assert verdict(*paired_difference(nothing, nothing, nothing)[::3]) == "inconclusive"


def test_holm_matches_statsmodels_and_skips_nan():
    p_values = [0.04, 0.001, 0.3, 0.012, 0.012, 0.9]
    adjusted = holm([math.nan, *p_values])
    assert math.isnan(adjusted[0])
    assert adjusted[1:] == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize("images", [8, 30, 200])
@pytest.mark.parametrize("rate", [0.02, 0.5, 0.98])
def test_coverage(rate, images):
    random = np.random.default_rng(images)
    other = 0.6 * rate
    covered = np.zeros(3)
    for _ in range(REPEATS):
        right = random.random((4, images)) < 0.85
        a, b, twin = (right * clustered(random, p, images) for p in (rate, other, rate))
        mean, difference = mean_rate(a, 3 * right), paired_difference(a, b, 3 * right)
        covered += [
            mean.low <= rate <= mean.high,
            difference.low <= rate - other <= difference.high,
            paired_difference(a, twin, 3 * right).p_value >= 0.05,
        ]
    assert (covered / REPEATS >= 0.92).all()
