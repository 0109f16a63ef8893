"""The baselines against their equations."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage, stats

import spillover as sp
from attacks.tiny import (
    EPS,
    Wrapped,
    assert_same,
    batch,
    cnn,
    first_gradient,
    gradient,
    length,
    momentum_attack,
    rows_for,
    watch,
)
from spillover.attacks.objectives import CrossEntropy
from spillover.attacks.views.resizing import DIM

MODEL = cnn()
IMAGES, LABELS = batch(size=(12, 10))
BUDGETS = {"linf": EPS, "l2": 0.8}


@pytest.fixture(params=product(BUDGETS, [False, True]), ids=str)
def setting(request):
    """`craft`'s options, the reference's, and the gradient that they call for."""
    norm, targeted = request.param
    threat = {"norm": norm, "eps": BUDGETS[norm]}

    def g(x, model=MODEL):
        return gradient(model, x, LABELS) * (-1 if targeted else 1)

    return threat | {"targeted": targeted}, threat, g


@pytest.mark.parametrize(
    ("attack", "schedule"),
    [
        ("fgsm", {"steps": 1}),
        ("bim", {"mu": 0}),
        ("bim:steps=4,step=0.5", {"mu": 0, "steps": 4, "step": 0.5}),
        ("mi-fgsm", {}),
        ("mi-fgsm:steps=16,step=1.6/255,mu=0.5", {"steps": 16, "step": 1.6 / 255, "mu": 0.5}),
    ],
)
def test_plain_attacks(setting, attack, schedule):
    options, threat, g = setting
    expected = momentum_attack(lambda x, m: g(x), IMAGES, **schedule, **threat)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, attack, **options), expected)


def test_nesterov_looks_ahead_unclipped(setting):
    options, threat, g = setting
    step = threat["eps"] / 10 / (1 if threat["norm"] == "linf" else IMAGES[0].numel() ** 0.5)
    expected = momentum_attack(lambda x, m: g(x + step * 0.8 * m), IMAGES, mu=0.8, **threat)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, "ni-fgsm:mu=0.8", **options), expected)


def test_pgd_is_bim_from_a_random_start(setting):
    options, threat, g = setting
    seen = watch(MODEL, IMAGES, LABELS, "pgd", **options)
    start = seen.views[0]
    expected = momentum_attack(
        lambda x, m: g(x), IMAGES, step=threat["eps"] / 4, mu=0, start=start, **threat
    )
    assert (start != IMAGES).double().mean() > 0.95
    assert_same(seen.result, expected)


def test_random_starts_are_uniform_in_the_ball():
    flat, labels = (
        torch.tensor([0.4, 0.5, 0.6]).double().view(3, 1, 1).repeat(300, 1, 2, 2),
        [0] * 300,
    )
    change = watch(MODEL, flat, labels, "pgd:steps=1").views[0] - flat
    assert stats.kstest(change.flatten(), "uniform", (-EPS, 2 * EPS)).pvalue > 0.01
    change = watch(MODEL, flat, labels, "pgd:steps=1", norm="l2", eps=0.3).views[0] - flat
    assert stats.kstest((length(change).flatten() / 0.3) ** 12, "uniform").pvalue > 0.01


@pytest.mark.parametrize(("attack", "side"), [("tim", 15), ("tim:kernel=5", 5)])
def test_tim_convolves_before_momentum(setting, attack, side):
    options, threat, g = setting
    bell = stats.norm.pdf(np.linspace(-3, 3, side))
    kernel = (np.outer(bell, bell) / bell.sum() ** 2)[None, None]

    def smoothed(x, m):
        return torch.tensor(ndimage.convolve(g(x).numpy(), kernel, mode="constant"))

    expected = momentum_attack(smoothed, IMAGES, **threat)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, attack, **options), expected)


@pytest.mark.parametrize("background", ["grey", "black"])
def test_sim_differentiates_through_the_scaling(setting, background):
    options, threat, g = setting

    def scaled(i):
        if background == "black":
            return lambda x: MODEL(x / 2**i)
        return lambda x: MODEL(((2 * x - 1) / 2**i + 1) / 2)

    expected = momentum_attack(
        lambda x, m: sum(g(x, scaled(i)) for i in range(5)), IMAGES, **threat
    )
    found = sp.craft(MODEL, IMAGES, LABELS, f"sim:background={background}", **options)
    assert_same(found, expected)


def test_admix_is_sim_on_three_mixtures_with_other_classes():
    pool, pool_labels = batch(7, (12, 10), seed=1)
    seen = watch(MODEL, IMAGES, LABELS, "admix:steps=2", pool=(pool, pool_labels))
    mixtures = seen.views[0].view(3, 5, *IMAGES.shape)[:, 0]
    partners = ((2 * mixtures - 1) - (2 * IMAGES - 1)) / 0.2
    distances, chosen = torch.cdist(partners.flatten(2), 2 * pool.flatten(1) - 1).min(2)
    assert distances.max() < 1e-6
    assert (pool_labels[chosen] != LABELS).all()
    assert len(chosen.unique()) > 3

    def copy(partner, i):
        return lambda x: MODEL((((2 * x - 1) + 0.2 * (2 * partner - 1)) / 2**i + 1) / 2)

    copies = [copy(partner, i) for partner in pool[chosen] for i in range(5)]
    assert_same(seen.directions[0], sum(gradient(f, IMAGES, LABELS) for f in copies) / 15)


def resized_padded_resized(image, side, top, left, padded=33, fill=0.5):
    enlarged = F.interpolate(image, side, mode="nearest")
    margins = (left, padded - side - left, top, padded - side - top)
    return F.interpolate(F.pad(enlarged, margins, value=fill), image.shape[2:], mode="nearest")


def placement(image, view, padded=33, fill=0.5):
    """The side and offsets with which real resizing and padding give `view`."""
    for side in range(image.shape[-1], padded):
        for top, left in product(range(padded - side + 1), repeat=2):
            if torch.equal(resized_padded_resized(image, side, top, left, padded, fill), view):
                return side, top, left, padded, fill
    raise AssertionError("no resizing and padding gives this view")


@pytest.mark.parametrize(("background", "fill"), [("grey", 0.5), ("black", 0.0)])
def test_dim_is_a_real_resize_pad_and_resize(background, fill):
    images, labels = batch(24, (30, 30))
    seen = watch(MODEL, images, labels, f"dim:p=1,steps=1,background={background}")
    found = [
        placement(x[None], v[None], fill=fill) for x, v in zip(images, *seen.views, strict=True)
    ]
    assert {side for side, *_ in found} == {30, 31, 32}
    assert len(set(found)) > 12

    def transformed(x):
        pairs = zip(x, found, strict=True)
        return MODEL(torch.cat([resized_padded_resized(each[None], *how) for each, how in pairs]))

    assert_same(seen.directions[0], gradient(transformed, images, labels))


def test_bilinear_dim_is_torchs_resize_pad_and_resize():
    images, _ = batch(6, (20, 20))
    views = DIM(1, 1.5, "black", "bilinear")(images, rows_for(images))
    draws = rows_for(images).draws
    sides = 20 + (draws.uniform(2)[:, 1] * 10).long()
    tops, lefts = (draws.integers(31 - sides).tolist() for _ in range(2))
    for image, view, side, top, left in zip(
        images, views, sides.tolist(), tops, lefts, strict=True
    ):
        enlarged = F.interpolate(image[None], side, mode="bilinear")
        padded = F.pad(enlarged, (left, 30 - side - left, top, 30 - side - top))
        assert_same(view[None], F.interpolate(padded, 20, mode="bilinear"))


@pytest.mark.parametrize("p", [0.5, 0.9])
def test_dim_changes_a_share_p_of_the_images(p):
    images, _ = batch(600, (9, 30))
    changed = (DIM(p, rate=1.5)(images, rows_for(images)) != images).flatten(1).any(1)
    assert stats.binomtest(int(changed.sum()), 600, p).pvalue > 0.01


def test_dim_draws_anew_for_each_step_and_copy():
    images, labels = batch(1, (30, 30))
    views = torch.cat(watch(MODEL, images, labels, "sim+dim:p=1,rate=2,steps=3").views)
    assert len((views == 0.5).flatten(1).unique(dim=0)) == 15


def test_parts_combine_around_one_momentum():
    def estimate(x, m):
        ahead = x + EPS / 10 * m
        total = sum(gradient(lambda x, i=i: MODEL(x / 2**i), ahead, LABELS) for i in range(2))
        bell = torch.tensor([-4.5, 0, -4.5]).double().exp()
        return F.conv2d(total, torch.outer(bell, bell).expand(3, 1, 3, 3), padding=1, groups=3)

    attack = "mi-fgsm+sim+ni-fgsm+tim:scales=2,kernel=3,background=black"
    assert_same(sp.craft(MODEL, IMAGES, LABELS, attack), momentum_attack(estimate, IMAGES))


def test_mi_fgsm_equals_torchattacks():
    torchattacks = pytest.importorskip("torchattacks")
    peer = torchattacks.MIFGSM(cnn(), eps=EPS, alpha=EPS / 10, steps=10, decay=1.0)
    assert_same(sp.craft(MODEL, IMAGES, LABELS, "mi-fgsm"), peer(IMAGES, LABELS))


def test_cross_entropy_has_the_usual_value():
    logits = MODEL(IMAGES).detach()
    usual = F.cross_entropy(logits, LABELS, reduction="none")
    assert_same(CrossEntropy()(logits, LABELS, False), usual)
    assert_same(CrossEntropy()(logits, LABELS, True), -usual)


@pytest.mark.parametrize("lead", [25, 500])
def test_a_confident_prediction_keeps_its_gradient(lead):
    def confident(lead):
        return lambda model, x: model(x) + lead * F.one_hot(torch.tensor(0), 5)

    model = Wrapped(cnn().float(), confident(lead))
    found = first_gradient(model, IMAGES, [0] * 3, "fgsm", precision="float32")
    expected = gradient(Wrapped(MODEL, confident(15)), IMAGES, LABELS * 0)
    assert_same(found.double() / length(found.double()), expected / length(expected), 1e-3)
