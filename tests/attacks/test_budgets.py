"""What is saved stays inside the budget after rounding to 8 bits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spillover as sp
from attacks.tiny import batch, cnn, length, to_bytes
from spillover.support.randomness import Draws
from spillover.threats.l2 import L2
from spillover.threats.linf import Linf

MODEL = cnn().float()
IMAGES, LABELS = batch()
BYTES = to_bytes(IMAGES)
SEEDS, SPREADS = st.integers(0, 10**6), st.sampled_from([1e-4, 1e-3, 0.01, 0.1, 2.0])


def clean_and_changed(seed, spread):
    """A third of the clean values are black or white."""
    draws = Draws.for_images(seed, range(3))
    levels = draws.uniform(3, 5, 4, low=-64, high=320).round().clamp(0, 255)
    return levels, levels / 255 + spread * draws.normal(3, 5, 4)


@given(SEEDS, SPREADS, st.integers(1, 254))
def test_linf_takes_the_nearest_level_inside_the_budget(seed, spread, eps):
    levels, changed = clean_and_changed(seed, spread)
    found = Linf(eps / 255).quantise(changed, levels / 255)
    wanted = (changed.double() * 255).clamp(levels - eps, levels + eps).clamp(0, 255)
    assert (found - levels).abs().max() <= eps
    assert (found - wanted).abs().max() < 0.501


@given(SEEDS, SPREADS, st.floats(1 / 255, 5))
def test_l2_stays_inside_the_budget_and_within_a_level(seed, spread, eps):
    levels, changed = clean_and_changed(seed, spread)
    found = L2(eps).quantise(changed, levels / 255).double()
    assert length(found - levels).max() <= eps * 255 * (1 + 1e-12)
    assert (found - 255 * L2(eps).project(changed, levels / 255)).abs().max() < 1.001


def test_l2_keeps_a_change_that_is_spread_under_half_a_level():
    change = sp.craft(MODEL, BYTES, LABELS, "fgsm", norm="l2", eps=5 / 255).double() - BYTES
    assert length(change).min() > 4.5
    assert length(change).max() <= 5


@given(st.sampled_from(["fgsm", "pgd:steps=2", "dim:steps=2,step=0.9"]), st.integers(1, 64), SEEDS)
def test_crafted_bytes_are_the_rounded_floats(attack, eps, seed):
    options = {"eps": eps / 255, "seed": seed}
    found = sp.craft(MODEL, BYTES, LABELS, attack, **options)
    floats = sp.craft(MODEL, BYTES / 255, LABELS, attack, **options)
    assert (found.int() - BYTES).abs().max() <= eps
    assert (found - floats * 255).abs().max() < 0.501


@pytest.mark.parametrize(("eps", "levels"), [("16/255", 16), (0.0627, 16), (0.03, 7), (0.031, 7)])
def test_eps_becomes_whole_levels(eps, levels):
    change = sp.craft(MODEL, BYTES, LABELS, "fgsm", eps=eps).int() - BYTES
    assert (change.min(), change.max()) == (-levels, levels)


@pytest.mark.parametrize("eps", [0.03, 0.001])
def test_floats_are_not_rounded_and_keep_the_budget_in_their_own_type(eps):
    largest = (sp.craft(MODEL, IMAGES, LABELS, "fgsm", eps=eps) - IMAGES).abs().max()
    assert eps - 1e-7 < largest < eps + 1e-15
