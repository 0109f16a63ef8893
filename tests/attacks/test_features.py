"""Objectives and taps on middle features, against their equations."""

import pytest
import torch
from scipy import stats

import spillover as sp
from attacks.tiny import (
    assert_same,
    batch,
    cnn,
    derivative,
    first_gradient,
    gradient,
    length,
    momentum_attack,
    resnet,
    watch,
)
from spillover.attacks.taps.mixing import CFM
from spillover.models.surrogate import Surrogate

MODEL = cnn()
FRONT, BACK = MODEL[:3], MODEL[3:]
IMAGES, LABELS = batch()
TARGETED = pytest.mark.parametrize("targeted", [False, True])


def along(direction):
    return lambda x, m: derivative(lambda x: FRONT(x) * direction, x)


def suppressing(points, targeted, score=lambda logits: logits):
    total = sum(derivative(lambda f: score(BACK(f))[range(3), LABELS], FRONT(z)) for z in points)
    return along(total / length(total) * (1 if targeted else -1))


def spied_cnn():
    """The model, and the inputs of its calls on the whole batch."""
    model, inputs = cnn(), []
    model.register_forward_pre_hook(lambda _, x: inputs.extend(x * (len(x[0]) == 3)))
    return model, inputs


@TARGETED
def test_ila(targeted):
    sign = -1 if targeted else 1
    guide = momentum_attack(lambda x, m: sign * gradient(MODEL, x, LABELS), IMAGES, mu=0)
    expected = momentum_attack(along(FRONT(guide) - FRONT(IMAGES)), IMAGES, mu=0)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, "ila:site=2", targeted=targeted), expected)


@TARGETED
def test_fia(targeted):
    model, inputs = spied_cnn()
    found = sp.craft(model, IMAGES, LABELS, "fia:site=2", targeted=targeted, device="cpu")
    points = torch.stack(inputs[:30])
    assert ((points == IMAGES) | (points == 0)).all()
    assert (points != IMAGES).double().mean() == pytest.approx(0.3, abs=0.01)
    assert len(points.unique(dim=0)) == 30
    assert_same(found, momentum_attack(suppressing(points, targeted), IMAGES))


@TARGETED
def test_naa(targeted):
    model, inputs = spied_cnn()
    found = sp.craft(model, IMAGES, LABELS, "naa:site=2", targeted=targeted, device="cpu")
    noises = torch.stack([point * 30 / i - IMAGES for i, point in enumerate(inputs[:30], 1)])
    assert stats.kstest(noises.flatten(), "norm", (0, 0.1)).pvalue > 0.001
    assert noises.flatten(1).corrcoef().triu(1).abs().max() < 0.2
    estimate = suppressing(inputs[:30], targeted, lambda z: z.softmax(1))
    assert_same(found, momentum_attack(estimate, IMAGES))


@TARGETED
def test_naa_without_noise(targeted):
    points = [IMAGES * i / 30 for i in range(1, 31)]
    expected = momentum_attack(suppressing(points, targeted, lambda z: z.softmax(1)), IMAGES)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, "naa:site=2,sigma=0", targeted=targeted), expected)


def test_bfa():
    points = [IMAGES]
    for _ in range(4):
        g = gradient(MODEL, points[-1], LABELS)
        points.append(IMAGES + 28 * g / length(g))
    expected = momentum_attack(suppressing(points[1:], False), IMAGES)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, "bfa:site=2,points=4"), expected)


def test_ilpd():
    model, inputs = spied_cnn()
    found = sp.craft(model, IMAGES, LABELS, "ilpd:site=2,steps=4", device="cpu")
    noisy = torch.stack(inputs[::2])
    assert stats.kstest((noisy - IMAGES).flatten(), "norm", (0, 0.05)).pvalue > 0.001
    assert len(noisy.unique(dim=0)) == 4
    steps = iter(noisy)

    def estimate(x, m):
        reference = FRONT(next(steps)).detach()
        return gradient(lambda x: BACK(0.1 * FRONT(x) + 0.9 * reference), x, LABELS)

    assert_same(found, momentum_attack(estimate, IMAGES, steps=4, step=1 / 255, mu=0))


def test_cfm_taps_the_small_maps_and_the_linear_layers():
    images, _ = batch(1, (32, 32))
    paths = [site.path for site in CFM().sites(Surrogate(resnet(), images, "float32"))]
    layers = [path for path, layer in resnet().named_modules() if hasattr(layer, "in_channels")]
    assert sorted(paths) == sorted([*layers[1:], "fc"])


def test_cfm_blends_in_a_partner(monkeypatch):
    """In this model, only the logits are blended."""
    images, labels = batch(300)
    partner, seen, blend = batch(1, seed=1)[0], [], CFM.__call__
    monkeypatch.setattr(CFM, "__call__", lambda *given: seen.append(blend(*given)) or seen[-1])
    attack = "cfm:steps=1,dim.p=0,cfm.p=0.4"
    watch(MODEL, images, labels, attack, pool=partner, targeted=True)
    weights = ((seen[0] - MODEL(images)) / (MODEL(partner) - MODEL(images))).detach()
    mixed = weights.abs().amax(1) > 1e-6
    assert stats.binomtest(int(mixed.sum()), 300, 0.4).pvalue > 0.001
    assert stats.kstest(weights[mixed].flatten(), "uniform", (0, 0.75)).pvalue > 0.001
    assert weights[mixed].std(1).min() > 0.01


def test_a_tap_follows_rows_that_an_earlier_one_multiplied():
    attack = "ilpd+ft:steps=1,ilpd.site=4,ft.site=2,strategy=I,r=0"
    found = first_gradient(MODEL, IMAGES, LABELS, f"{attack},m=3")
    assert_same(found, first_gradient(MODEL, IMAGES, LABELS, f"{attack},m=1"))


def test_a_tap_must_come_before_the_features_that_are_read():
    for attack in ("ft-fia", "linbp+naa"):
        with pytest.raises(sp.InputError, match="would do nothing: it works after layer2"):
            sp.craft(resnet(), IMAGES, LABELS, attack)
    plain, tapped = (
        sp.craft(resnet(), IMAGES, LABELS, f"{a}:points=2") for a in ("fia", "sgm+fia")
    )
    assert not torch.equal(plain, tapped)


@pytest.mark.parametrize(
    ("attack", "reason"),
    [
        *[(f"{name}+dim", "misaligns") for name in ("ila", "fia", "naa", "bfa", "ilpd")],
        ("fia+through:defence=randp", "misaligns"),
        ("cfm+through:defence=randp", "size of the feature maps"),
        ("fia+logit-loss", "one objective"),
        ("vmi+pgn", "chooses the points"),
        ("linbp+bpa", "ReLUs' derivative"),
        ("pi+apgd", "chooses the steps"),
    ],
)
def test_a_meaningless_combination_is_refused(attack, reason):
    with pytest.raises(sp.InputError, match=reason):
        sp.craft(MODEL, IMAGES, LABELS, attack)
