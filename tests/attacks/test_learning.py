"""Parts that own parameters."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from scipy.interpolate import RBFInterpolator

import spillover as sp
from attacks.tiny import assert_same, batch, cnn, derivative, first_gradient
from spillover.attacks.objectives import LogitLoss
from spillover.attacks.parts import View
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.taps.mixing import FTM
from spillover.attacks.views import warping
from spillover.support.randomness import Draws


def loss_of(model, images, labels):
    return F.cross_entropy(model(images), labels, reduction="none")


@pytest.mark.parametrize("chunk", [1, 4, 64])
def test_a_parameter_gets_its_gradient_from_the_same_pass(chunk):
    model, (images, labels), seen = cnn(), batch(1), []

    @dataclass(frozen=True)
    class Gain(View):
        copies: int = 5

        def prepare(self, probe, state):
            state.memory["gain"] = state.clean.new_ones(len(state.clean), 3, 1, 1).requires_grad_()

        def refresh(self, probe, state):
            seen.append((state.memory["gain"].grad, state.passes))

        def __call__(self, images, rows):
            return images * rows.state.memory["gain"][rows.image]

    sp.craft(model, images, labels, Recipe((Gain(),), Schedule(steps=2)), chunk=chunk, device="cpu")
    expected = derivative(lambda g: loss_of(model, images * g, labels), images.new_ones(1, 3, 1, 1))
    assert (seen[0], seen[1][1]) == ((None, 0), 5)
    assert_same(seen[1][0], expected, 1e-9)


def test_a_parameter_on_the_part_itself_is_not_ignored_in_silence():
    class Shared(View):
        def __init__(self):
            self.theta = torch.ones(1, requires_grad=True)

        def __call__(self, images, rows):
            return images * self.theta

    with pytest.warns(UserWarning, match="theta will get no gradient"):
        sp.craft(cnn(), *batch(), Shared(), device="cpu")


def test_the_warp_is_scipys_thin_plate_spline():
    knots = torch.cartesian_prod(*[torch.linspace(-1, 1, 3)] * 2).double()
    moved = knots.clone()
    moved[4] += (move := torch.tensor([0.3, -0.6]))
    grid, pull = warping._spline(5, 7, torch.device("cpu"))
    expected = RBFInterpolator(knots, moved, kernel="thin_plate_spline")(grid.flatten(0, 1))
    assert_same((grid + pull * move).flatten(0, 1).double(), torch.tensor(expected), 1e-5)


def test_decowa_takes_the_gradient_after_a_step_on_its_warp():
    model, (images, labels) = cnn(), batch()
    drawn = Draws.for_images(0, range(3)).fork("decowa", 0).uniform(2, low=-1).double()
    slope = derivative(lambda move: loss_of(model, warping.warped(images, move), labels), drawn)
    move = drawn - 0.2 * slope
    expected = derivative(lambda x: loss_of(model, warping.warped(x, move), labels), images)
    found = first_gradient(model, images, labels, "bim+decowa:copies=1,rate=0.2")
    assert_same(found, expected, 1e-6)


def test_ftm_adds_the_features_that_most_hinder_the_attack(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    linear = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(432, 5)).double()
    (images, labels), outputs = batch(), []

    @dataclass(frozen=True)
    class Reading(LogitLoss):
        def __call__(self, logits, labels, targeted):
            outputs.append(logits.detach())
            return super().__call__(logits, labels, targeted)

    recipe = Recipe((FTM(p=1, weight=0, beta=0.1), Reading()), Schedule(steps=2, step=1e-12))
    sp.craft(linear, images, labels, recipe, targeted=True, device="cpu", chunk=3)
    plain = linear(images).detach()
    lowered = plain - 0.1 * plain.norm(dim=1, keepdim=True) * F.one_hot(labels, 5)
    assert_same(torch.cat(outputs), torch.cat([plain, lowered]), 1e-6)
