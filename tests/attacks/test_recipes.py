"""The attacks that join several parts, against their authors' whole loops."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F

from attacks.tiny import EPS, assert_same, batch, cnn, derivative, normalised, project, watch
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.updates import TIM

MODEL = cnn()
SIDE = 22
IMAGES, LABELS = batch(2, (SIDE, SIDE))


def blurred(gradient, side):
    weights = torch.linspace(-3, 3, side).double().square().div(-2).exp()
    kernel = weights.outer(weights) / weights.sum() ** 2
    return F.conv2d(gradient, kernel.expand(3, 1, -1, -1), padding="same", groups=3)


def matching_dim(image, view, padded, fill):
    """The enlarging, padding and shrinking that turns `image` into `view`, as a function."""
    if torch.allclose(image, view, atol=1e-9):
        return torch.clone
    for side in range(SIDE, padded):
        for top, left in product(range(padded - side + 1), repeat=2):
            margins = left, padded - side - left, top, padded - side - top

            def move(x, side=side, margins=margins):
                larger = F.pad(F.interpolate(x[None], side), margins, value=fill)
                return F.interpolate(larger, SIDE)[0]

            if torch.allclose(move(image), view, atol=1e-9):
                return move
    raise AssertionError("No such view")


@pytest.mark.parametrize(
    ("attack", "padded", "normalise"),
    [("logit:steps=6", 24, torch.clone), ("cfm:steps=6,cfm.p=0", 25, normalised)],
)
def test_targeted_recipes(attack, padded, normalise):
    seen = watch(MODEL, IMAGES, LABELS, attack, targeted=True)
    x, m = IMAGES, 0
    for views in seen.views:
        moves = [matching_dim(*pair, padded, fill=0) for pair in zip(x, views, strict=True)]

        def target_logits(x, moves=moves):
            moved = torch.stack([move(image) for move, image in zip(moves, x, strict=True)])
            return MODEL(moved)[range(2), LABELS]

        m = m + normalise(blurred(derivative(target_logits, x), 5))
        x = project(x + 2 / 255 * m.sign(), IMAGES)
    assert_same(seen.result, x)


@pytest.mark.parametrize(("attack", "p", "rate"), [("logit", 0.7, 1.1), ("cfm", 1, 340 / 299)])
def test_how_often_and_how_far_they_resize(attack, p, rate):
    (dim,) = parse_attack(attack).views
    assert (dim.p, dim.rate) == (p, rate)


@pytest.mark.parametrize(("attack", "side"), [("dem:steps=3", 15), ("dem:steps=3,kernel=1", 1)])
def test_dem(attack, side):
    seen = watch(MODEL, IMAGES, LABELS, attack)
    x, m = IMAGES, 0
    for views in seen.views:
        sides = [round(SIDE * rate) for rate in (1.14, 1.27, 1.40, 1.53, 1.66)]
        moves = [
            [
                matching_dim(image, view, padded, 0.5)
                for view, padded in zip(own, sides, strict=True)
            ]
            for image, own in zip(x, views.split(5), strict=True)
        ]

        def loss(x, moves=moves):
            copies = [torch.stack([move(x[i]) for move in own]) for i, own in enumerate(moves)]
            logits = torch.stack([MODEL(each).mean(0) for each in copies])
            return F.cross_entropy(logits, LABELS, reduction="sum")

        m = m + normalised(blurred(derivative(loss, x), side))
        x = project(x + EPS * m.sign(), IMAGES)
    assert_same(seen.result, x)


def test_joined_recipes_share_one_blur():
    assert set(parse_attack("dem+tim").parts) == set(parse_attack("dem").parts)
    joined = parse_attack("dem+logit:steps=5,step=0.01")
    assert [part for part in joined.parts if isinstance(part, TIM)] == [TIM(5)]
