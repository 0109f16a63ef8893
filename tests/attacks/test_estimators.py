"""Estimators, updates and objectives on logits, against their equations."""

import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage, stats

import spillover as sp
from attacks.tiny import (
    EPS,
    assert_same,
    batch,
    cnn,
    derivative,
    first_gradient,
    gradient,
    momentum_attack,
    normalised,
    project,
    watch,
)

MODEL = cnn()
IMAGES, LABELS = batch()
STEP = EPS / 3


def g(x):
    return gradient(MODEL, x, LABELS)


class Replay:
    """The points at which an attack took its gradients. Each is checked as it is handed out."""

    def __init__(self, attack):
        self.seen = watch(MODEL, IMAGES, LABELS, attack)
        self._points = iter(self.seen.views)

    def at(self, point):
        assert_same(next(self._points), point)
        return g(point)

    def near(self, centre, radius):
        point = next(self._points)
        noise = (point - centre).flatten() / (radius * EPS)
        assert 0.99 < noise.abs().max() < 1 + 1e-6
        assert stats.kstest(noise, "uniform", (-1, 2)).pvalue > 1e-4
        return point

    def check(self, estimate, **schedule):
        assert_same(self.seen.result, momentum_attack(estimate, IMAGES, steps=3, **schedule))
        assert next(self._points, None) is None


@pytest.mark.parametrize(("name", "ahead"), [("vmi", 0), ("vni", 1), ("ni-fgsm+vmi", 1)])
def test_variance_tuning(name, ahead):
    run, variance = Replay(f"{name}:steps=3,samples=4"), [0]

    def estimate(x, m):
        x = x + ahead * STEP * m
        here = run.at(x)
        variance.append(sum(g(run.near(x, 1.5)) for _ in range(4)) / 4 - here)
        return here + variance[-2]

    run.check(estimate)
    assert len(torch.stack(run.seen.views).unique(dim=0)) == 15


def test_emi():
    run, means = Replay("emi:steps=3"), []

    def estimate(x, m):
        line = normalised(means[-1]) if means else 0
        means.append(sum(run.at(x + (c * 1.4 - 7) * STEP * line) for c in range(11)) / 11)
        return means[-1]

    run.check(estimate)


def test_pgn():
    run = Replay("pgn:steps=3,samples=2")

    def pair(x):
        z = run.near(x, 3)
        return (g(z) + run.at(z - STEP * normalised(g(z)))) / 2

    run.check(lambda x, m: (pair(x) + pair(x)) / 2)


def test_mef():
    run, buffers = Replay("mef:steps=3,samples=2"), [0, 0]

    def estimate(x, m):
        found = [g(run.near(x + 0.15 * EPS * b, 2)) for b in buffers]
        buffers[:] = [normalised(each) - 0.9 * b for each, b in zip(found, buffers, strict=True)]
        return sum(found) / 2

    run.check(estimate, mu=0.5, step=1.6 / 255)


def test_pi():
    """In 8-bit levels, where the sums are exact."""
    kernel = torch.tensor([[[[1, 1, 1], [1, 0, 1], [1, 1, 1]]]]).double() / 8
    x, a = IMAGES, torch.zeros_like(IMAGES)
    for _ in range(10):
        s = 16 * g(x).sign()
        a += s
        c = a.sign() * (a.abs() - 16).clamp_min(0)
        p = 16 * torch.tensor(ndimage.convolve(c, kernel, mode="constant")).sign()
        a += p
        x = project(x + (s + p) / 255, IMAGES)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, "pi"), x)


def test_the_logit_attack():
    bell = torch.tensor(stats.norm.pdf([-3, -1.5, 0, 1.5, 3]))
    x, m = IMAGES, 0
    for _ in range(12):
        rise = derivative(lambda x: MODEL(x)[range(3), LABELS], x)
        m = m + F.conv2d(rise, torch.outer(bell, bell).expand(3, 1, 5, 5), padding=2, groups=3)
        x = project(x + 2 / 255 * m.sign(), IMAGES)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, "logit:steps=12,p=0", targeted=True), x)


def test_other_objectives():
    found = first_gradient(MODEL, IMAGES, LABELS, "fgsm+logit-loss")
    assert_same(found, -derivative(lambda x: MODEL(x)[range(3), LABELS], IMAGES))
    found = first_gradient(MODEL, IMAGES, LABELS, "fgsm+ce:temperature=4")
    assert_same(found, gradient(lambda x: MODEL(x) / 4, IMAGES, LABELS))
