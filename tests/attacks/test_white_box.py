"""APGD, the Square attack, and attacks through a defence."""

import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F

import spillover as sp
from attacks.tiny import (
    EPS,
    assert_same,
    batch,
    cnn,
    first_gradient,
    gradient,
    length,
    project,
    rows_for,
    to_bytes,
    watch,
)
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.square import Square
from spillover.attacks.through import Through
from spillover.defences.base import Filter, Transparent
from spillover.defences.names import DEFENCES
from spillover.models.classifier import Classifier
from spillover.support.randomness import Draws

MODEL = cnn().requires_grad_(False)
IMAGES, LABELS = batch(4)
TRANSPARENT = [name for name, defence in DEFENCES.items() if issubclass(defence, Transparent)]


def auto_pgd(start, clean, label, steps, eps, norm, sign):
    """Croce and Hein's Algorithm 1 for one image: every point that it visits, and their losses."""

    def f(x):
        return sign * float(F.cross_entropy(MODEL(x), label))

    p = [Fraction(0), Fraction(22, 100)]
    while p[-1] < 1:
        p.append(p[-1] + max(p[-1] - p[-2] - Fraction(3, 100), Fraction(6, 100)))
    w = sorted({math.ceil(share * steps) for share in p})
    x, before, eta, visited, losses = start, start, 2 * eps, [start], [f(start)]
    last_eta, last_best = eta, losses[0]
    for k in range(1, steps + 1):
        g = sign * gradient(MODEL, x, label)
        z = project(x + eta * (g.sign() if norm == "linf" else g / length(g)), clean, eps, norm)
        new = z if k == 1 else project(x + 0.75 * (z - x) + 0.25 * (x - before), clean, eps, norm)
        before, x = x, new
        visited.append(x)
        losses.append(f(x))
        if k in w:
            since = w[w.index(k) - 1]
            rises = sum(losses[i + 1] > losses[i] for i in range(since, k))
            stalled = last_eta == eta and last_best == max(losses)
            last_eta, last_best = eta, max(losses)
            if rises < 0.75 * (k - since) or stalled:
                eta, x = eta / 2, visited[losses.index(max(losses))]
    return torch.cat(visited), torch.tensor(losses, dtype=torch.float64), eta


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(("norm", "eps", "steps"), [("linf", 0.2, 25), ("l2", 4.0, 14)])
def test_apgd_follows_the_paper(norm, eps, steps, targeted):
    options = {"norm": norm, "eps": eps, "targeted": targeted}
    seen = watch(MODEL, IMAGES, LABELS, f"apgd:steps={steps}", **options)
    paths, halved = torch.stack(seen.views, 1), []
    for path, clean, label, result in zip(paths, IMAGES, LABELS, seen.result, strict=True):
        visited, losses, eta = auto_pgd(
            path[:1], clean[None], label[None], steps, eps, norm, -1 if targeted else 1
        )
        assert_same(path, visited)
        fools = (MODEL(visited).argmax(1) == label) == targeted
        assert_same(result, visited[(losses + 1000 * fools).argmax()])
        halved.append(eta < 2 * eps)
    assert any(halved)
    assert seen.state.passes == parse_attack(f"apgd:steps={steps}").cost == steps + 1


def test_square_repaints_one_square_a_query_and_keeps_what_helps():
    clean, asked = torch.full((1, 3, 12, 12), 0.5).double(), []

    def scores(images):
        asked.append(images[0] - 0.5)
        return MODEL(images) + torch.tensor([100, 0, 0, 0, 0])

    def margin(change):
        logits = MODEL(clean + change)[0]
        return logits[0] - logits[1:].max()

    result = Square(queries=60)(scores, rows_for(clean).state)
    best, sides = asked[0], []
    assert len(asked) == 60
    assert torch.equal(best, best[:, :1].expand_as(best))
    for change in asked[1:]:
        assert torch.allclose(change.abs(), torch.tensor(EPS).double())
        channels, ys, xs = (change != best).nonzero().T
        sides.append(int(max(ys.max() - ys.min(), xs.max() - xs.min())) + 1)
        assert all(len(change[c][change[c] != best[c]].unique()) == 1 for c in channels.unique())
        best = change if margin(change) < margin(best) else best
    # Query 1 of 60 is number 166 of 10,000, by which the area has halved twice.
    assert sides[0] == max(sides) == round(math.sqrt(0.8 / 4 * 144))
    assert sides[-1] == 1
    assert_same(result[0] - 0.5, best)


def test_square_stops_asking_about_a_fooled_image():
    asked = []

    def scores(images):
        asked.append(len(images))
        return torch.tensor([[1.0, 0], [0, 1]])[: len(images)]

    Square(queries=4)(scores, rows_for(IMAGES[:2]).state)
    assert asked == [2, 1, 1, 1]


@pytest.mark.parametrize("targeted", [False, True])
def test_square_beats_noise_within_the_budget(targeted):
    images, _ = batch(30)
    labels = MODEL(images).topk(2).indices[:, int(targeted)]
    noisy = project(images + Draws.for_images(0, range(30)).signs(3, 12, 12), images)
    found = sp.craft(MODEL, to_bytes(images), labels, "square:queries=150", targeted=targeted)

    def successes(changed):
        return ((MODEL(changed).argmax(1) == labels) == targeted).sum()

    assert (found.int() - to_bytes(images)).abs().max() == 16
    assert successes(found.double() / 255) >= successes(noisy) + 10


class Shown(Classifier):
    """Keeps what a defence shows its target."""

    def __init__(self):
        self.images = []

    def logits(self, images, *, resize=True):
        self.images.append(images)
        return torch.zeros(len(images), 5)


@pytest.mark.parametrize("name", TRANSPARENT)
def test_the_surrogate_sees_what_the_defence_shows(name):
    shown, rows = Shown(), rows_for(IMAGES)
    pixels = to_bytes(IMAGES).permute(0, 2, 3, 1).contiguous().numpy()
    DEFENCES[name]().predict(shown, pixels, rows.shared_draws)
    same_draws = type(rows)(**vars(rows) | {"draws": rows.shared_draws.fork(name, 0)})
    assert_same(Through(name)(IMAGES, same_draws), shown.images[0].double(), 1e-6)


@pytest.mark.parametrize("name", ["jpeg", "bit-depth", "feature-distillation", "none"])
def test_a_filter_without_a_gradient_passes_it_straight_through(name):
    assert isinstance(DEFENCES[name](), Filter)
    filtered = DEFENCES[name]().apply(to_bytes(IMAGES).permute(0, 2, 3, 1).contiguous().numpy())
    expected = gradient(MODEL, torch.tensor(filtered).permute(0, 3, 1, 2).double() / 255, LABELS)
    found = first_gradient(MODEL, IMAGES, LABELS, f"fgsm+through:defence={name}")
    assert_same(found, expected, 1e-5)


@pytest.mark.parametrize("name", ["blur", "median"])
def test_a_smooth_form_is_the_filter_itself(name):
    filtered = Through(name)(IMAGES, rows_for(IMAGES))
    assert (DEFENCES[name]().smooth_form(IMAGES) - filtered).abs().max() < 0.501 / 255


@pytest.mark.parametrize("name", TRANSPARENT)
def test_an_attack_through_a_defence_raises_the_loss_behind_it(name):
    seen = watch(MODEL, IMAGES, LABELS, f"bim+through:defence={name},steps=3")

    def loss(images):
        views = [Through(name)(images, rows_for(images, copy)) for copy in range(8)]
        return sum(F.cross_entropy(MODEL(view), LABELS) for view in views) / 8

    assert loss(seen.result) > loss(IMAGES) + 0.05
    assert seen.state.passes == (12 if DEFENCES[name]().random else 3)


def test_the_defence_comes_after_the_other_views():
    first, last = (
        sp.craft(MODEL, IMAGES, LABELS, f"{parts}:defence=bit-depth,steps=2")
        for parts in ("through+sim", "sim+through")
    )
    assert torch.equal(first, last)
