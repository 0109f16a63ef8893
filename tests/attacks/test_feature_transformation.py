from dataclasses import dataclass, field

import pytest
import torch
from scipy import stats

import spillover as sp
from attacks.tiny import (
    Wrapped,
    assert_same,
    batch,
    cnn,
    first_gradient,
    gradient,
    momentum_attack,
    resnet,
    watch,
)
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.feature_transformation import (
    DEFAULT_OFFSET,
    STRATEGIES,
    FeatureTransformation,
)
from spillover.attacks.parts import Pool
from spillover.attacks.preservation import predict_transformed
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.updates import Momentum
from spillover.models.surrogate import Surrogate
from spillover.support.randomness import Draws

MODEL = cnn()
TRUNK, HEAD = MODEL[:-1], MODEL[-1]
IMAGES, LABELS = batch()

EQUATIONS = {
    "I": lambda p, z: p + z,
    "II": lambda p, z: p + p.mean(1, keepdim=True) * z,
    "III": lambda p, z: z * p,
    "IV": lambda p, z: z * p,
    "V": lambda p, z: p + z + DEFAULT_OFFSET,
}
SOLVED_FOR_Z = {
    "I": lambda p, new: new - p,
    "II": lambda p, new: (new - p) / p.mean(1, keepdim=True),
    "III": lambda p, new: new / p,
    "IV": lambda p, new: new / p,
    "V": lambda p, new: new - p - DEFAULT_OFFSET,
}


@dataclass(frozen=True)
class Recorded(FeatureTransformation):
    """Keeps the z of each step, as m × N × features."""

    z: list = field(default_factory=list)

    def __call__(self, features, rows):
        new = super().__call__(features, rows)
        variants = new.detach().unflatten(0, (len(features), -1)).unbind(1)
        solve = SOLVED_FOR_Z[self.strategy]
        self.z.append(torch.stack([solve(features.detach(), each) for each in variants]))
        return new


@pytest.mark.parametrize(
    ("strategy", "signed", "low"),
    [
        *[(strategy, False, -3) for strategy in ("I", "II", "V")],
        *[(strategy, False, 0) for strategy in ("III", "IV")],
        *[(strategy, True, -3) for strategy in ("III", "IV")],
    ],
)
def test_each_strategy_draws_from_its_range(strategy, signed, low):
    p = torch.linspace(1, 9, 400 * 6).double().view(400, 6)
    part = FeatureTransformation(strategy, r=3, m=1, signed=signed)
    z = SOLVED_FOR_Z[strategy](p, part.transform(p, Draws.for_images(0, range(400))))
    one_factor = bool((z.std(1) < 1e-9).all())
    assert one_factor == (strategy == "III")
    assert low < z.min() < z.max() < 3
    assert stats.kstest(z[:, 0], "uniform", (low, 3 - low)).pvalue > 0.001


def test_strategy_five_adds_its_offset():
    p, draws = torch.ones(2, 3), Draws.for_images(0, range(2))
    assert torch.equal(FeatureTransformation("V", r=0, s=2.5, m=1).transform(p, draws), p + 2.5)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_shared_draws_give_algorithm_one(strategy):
    """The paper runs the whole network for each of the m draws."""
    part = Recorded(strategy, r=2, m=4, site="head")
    seen = watch(MODEL, IMAGES, LABELS, Recipe((part, Momentum()), Schedule(steps=3)))
    steps, gradients = iter(part.z), []

    def estimate(x, _):
        models = [lambda x, z=z: HEAD(EQUATIONS[strategy](TRUNK(x), z)) for z in next(steps)]
        gradients.append(sum(gradient(model, x, LABELS) for model in models) / 4)
        return gradients[-1]

    assert_same(seen.result, momentum_attack(estimate, IMAGES, steps=3))
    assert_same(torch.stack(seen.directions), torch.stack(gradients), 1e-6)
    assert len(torch.stack(part.z)[..., 0].unique()) == 3 * 4 * len(IMAGES)


@pytest.mark.parametrize(("redraw", "trunk_rows"), [(False, 3), (True, 27)])
def test_nine_draws_take_one_pass_through_the_trunk(redraw, trunk_rows):
    model, rows = cnn(), {}
    for layer in (2, 7):
        model[layer].register_forward_hook(lambda _, i, out, at=layer: rows.update({at: len(out)}))
    seen = watch(model, IMAGES, LABELS, f"ft-dim:m=9,steps=1,p=1,rate=2,redraw={redraw}")
    assert rows == {2: trunk_rows, 7: 27}
    assert seen.state.passes == trunk_rows / 3
    assert len(seen.views[0].unique(dim=0)) > trunk_rows * 0.8


def test_a_site_inside_the_network():
    part = Recorded("IV", m=2, site="2")
    found = first_gradient(MODEL, IMAGES, LABELS, Recipe((part,), Schedule(steps=1)))
    models = [lambda x, z=z: MODEL[3:](z * MODEL[:3](x)) for z in part.z[0]]
    assert_same(found, sum(gradient(model, IMAGES, LABELS) for model in models) / 2)


def test_draws_cannot_share_a_pass_inside_a_residual_branch():
    model, attack = resnet(), "ft-fgsm:site=layer1.1.conv1"
    with pytest.raises(sp.InputError, match=r"go around the site.*redraw=true"):
        sp.craft(model, IMAGES, LABELS, f"{attack},m=2")
    with pytest.raises(sp.InputError, match="give r a number"):
        sp.craft(model, IMAGES, LABELS, f"{attack},r=auto")
    assert watch(model, IMAGES, LABELS, f"{attack},m=2,redraw=true").state.passes == 2


def test_the_sweep_equals_whole_passes():
    images, _ = batch(7)
    parts = [FeatureTransformation(strategy, r=2, m=3) for strategy in STRATEGIES]
    draws = Draws.for_images(0, range(7))
    surrogate = Surrogate(MODEL, images[:1], "float32", chunk=3)
    edits = [part.transform for part in parts]
    clean, changed = predict_transformed(surrogate, "head", edits, images, draws)
    expected = [HEAD(edit(TRUNK(images), draws[:])).argmax(1).view(7, 3) for edit in edits]
    assert torch.equal(clean, MODEL(images).argmax(1))
    assert torch.equal(changed, torch.stack(expected))
    assert (changed != clean[:, None]).any()


def automatic_radius(model, strategy, images):
    recipe = parse_attack(f"ft:r=auto,strategy={strategy},site=head")
    pool = Pool(images, torch.zeros(len(images)))
    return recipe.calibrate(Surrogate(model, images[:1], "float32"), pool)["ft"]["r"]


@pytest.mark.parametrize(("strategy", "mildest", "stronger"), [("I", 0, 2), ("III", 64, 1 / 2)])
def test_the_automatic_radius_is_the_strongest_that_keeps_the_answers(strategy, mildest, stronger):
    images, _ = batch(60)
    radius, features = automatic_radius(MODEL, strategy, images), TRUNK(images)

    def kept(r):
        part = FeatureTransformation(strategy, r, m=40)
        answers = HEAD(part.transform(features, Draws.for_images(1, range(60)))).argmax(1)
        return (answers.view(60, 40) == HEAD(features).argmax(1)[:, None]).double().mean()

    assert kept(radius * stronger) < 0.95 * kept(mildest) < kept(radius) + 0.025


def test_the_automatic_radius_follows_the_scale_of_the_features():
    images, _ = batch(20)
    larger = Wrapped(cnn(), lambda model, x: model[-1](8 * model[:-1](x)))
    larger.model[-1].weight.data /= 8
    radius = automatic_radius(MODEL, "I", images)
    assert automatic_radius(larger, "I", images) == pytest.approx(8 * radius, rel=0.01)


def test_craft_calibrates_on_the_pool():
    pool, _ = batch(20, seed=1)
    fixed = f"ft:strategy=I,site=head,r={automatic_radius(MODEL, 'I', pool)}"
    found = sp.craft(MODEL, IMAGES, LABELS, "ft:strategy=I,site=head,r=auto", pool=pool)
    assert torch.equal(found, sp.craft(MODEL, IMAGES, LABELS, fixed))
