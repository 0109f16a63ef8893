"""On a linear model, whether an image can be fooled is known exactly."""

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch import nn

import spillover as sp
from attacks.tiny import Wrapped
from spillover.attacks.fab import _to_plane
from spillover.attacks.rivals import DLR
from spillover.attacks.square import Square
from spillover.threats.l2 import L2
from spillover.threats.linf import Linf


def world(classes, count=40):
    torch.manual_seed(classes)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, classes, bias=False))
    weights = model[1].weight.detach()
    weights -= weights.mean(1, keepdim=True)
    images = 0.3 + 0.4 * torch.rand(count, 3, 8, 8)
    return model, weights, images, model(images).argmax(1)


def distances(model, weights, images, labels, norm):
    """To the nearest boundary."""
    logits = model(images).detach()
    spans = (weights[labels, None] - weights).norm(1 if norm == "linf" else 2, dim=2)
    return ((logits.amax(1, keepdim=True) - logits) / spans).nan_to_num(torch.inf).amin(1)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("classes", [2, 3, 6])
def test_autoattack_fools_exactly_the_images_that_can_be_fooled(classes, norm):
    model, weights, images, labels = world(classes)
    nearest = distances(model, weights, images, labels, norm)
    eps = float(nearest.sort().values[19:21].mean())
    found = sp.craft(model, images, labels, "autoattack:steps=10,queries=5", eps=eps, norm=norm)
    assert torch.equal(model(found).argmax(1) != labels, nearest < eps)
    assert (found - images).flatten(1).norm(
        torch.inf if norm == "linf" else 2, dim=1
    ).max() < eps * 1.001


@pytest.mark.parametrize(
    ("attack", "norm", "slack"),
    [("fab:steps=20", "linf", 1.1), ("fab:steps=20", "l2", 1.1), ("square:queries=500", "l2", 3)],
)
def test_each_part_reaches_a_boundary_near_it(attack, norm, slack):
    model, weights, images, labels = world(2, count=10)
    nearest = distances(model, weights, images, labels, norm)
    eps = float(nearest.median())
    found = sp.craft(model, images, labels, attack, eps=slack * eps, norm=norm)
    assert (model(found).argmax(1) != labels)[nearest <= eps].all()


def test_the_step_to_a_plane_is_the_linear_programs():
    torch.manual_seed(0)
    images, slopes = torch.rand(6, 3, 4, 4).double(), torch.randn(6, 3, 4, 4).double()
    gains = torch.tensor([0.5, -0.5, 3, -3, 9, -9]).double()
    for threat in (L2(1), Linf(1)):
        steps = _to_plane(images, slopes, gains, threat)
        torch.testing.assert_close((steps * slopes).sum((1, 2, 3)), gains, rtol=1e-3, atol=0)
    for image, slope, gain, step in zip(
        images.flatten(1), slopes.flatten(1), gains, steps, strict=True
    ):
        within = np.hstack([np.vstack([np.eye(48), -np.eye(48)]), -np.ones((96, 1))])
        bounds = [*((-value, 1 - value) for value in image.tolist()), (0, None)]
        best = linprog(np.eye(49)[-1], within, np.zeros(96), [[*slope.tolist(), 0]], [gain], bounds)
        assert float(step.abs().max()) == pytest.approx(best.fun, rel=2e-3)


def test_dlr_is_the_papers_ratio_whatever_the_scale():
    logits, labels = torch.tensor([[1.0, 5, 2, 4, 0]]), torch.tensor([1])
    for scale in (1, 1000):
        assert float(DLR()(scale * logits, labels, False)) == pytest.approx(-(5 - 4) / (5 - 2))


def test_eight_bit_results_that_were_judged_to_work_do():
    model, weights, images, _ = world(3)
    pixels = (255 * images).round().byte()
    labels = model(pixels / 255).argmax(1)
    found = sp.craft(model, pixels, labels, "autoattack:steps=5,queries=0", eps="2/255")
    nearest = distances(model, weights, pixels / 255, labels, "linf")
    assert torch.equal(model(found / 255).argmax(1) != labels, nearest < 2 / 255)


def test_ripples_are_grey_and_give_larger_central_differences_than_noise():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 3))
    images = torch.randint(50, 200, (4, 3, 32, 32)).byte()
    change = sp.craft(network, images, [0, 1, 2, 0], "ripple", eps="1/255").float() - images
    assert torch.equal(change[:, 0], change[:, 2])
    # Of signs two pixels apart, noise has half unlike.
    for first, second in (change[..., 2:], change[..., :-2]), (change[:, :, 2:], change[:, :, :-2]):
        assert (first != second).float().mean() > 0.7


def test_the_full_square_is_kept_for_where_it_may_help(monkeypatch):
    model, weights, images, labels = world(2, count=12)
    nearest, asked, search = distances(model, weights, images, labels, "linf"), [], Square.__call__
    monkeypatch.setattr(
        Square, "__call__", lambda self, *given: asked.append(self.queries) or search(self, *given)
    )
    spec, far = "autoattack:steps=5,fab=false,queries=600", float(nearest.min()) / 4
    for more, expected in ("", [200]), (",exhaustive=true", [600]):
        asked.clear()
        sp.craft(model, images, labels, spec + more, eps=far)
        assert asked == expected

    # The same scores, with a gradient that points the wrong way.
    masked, eps = (
        Wrapped(model, lambda net, x: 2 * net(x).detach() - net(x)),
        float(nearest.median()),
    )
    found, whole = (
        sp.craft(masked, images, labels, spec + more, eps=eps) for more in ("", ",exhaustive=true")
    )
    fooled, at_best = ((model(each).argmax(1) != labels).sum() for each in (found, whole))
    assert fooled >= at_best - 1 > 0
    assert asked[-3:] == [200, 600, 600]
