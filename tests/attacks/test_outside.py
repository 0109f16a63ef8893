"""Other libraries' attacks and plain functions, against the same code on the plain model."""

import copy
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import spillover as sp
from attacks.tiny import EPS, assert_same, batch, cnn, resnet
from driving import cell
from spillover.models.counted import CountedModule
from spillover.models.surrogate import Surrogate
from spillover.report.cautions import warnings
from spillover.report.run import ReportedRun

torchattacks, torchattack = pytest.importorskip("torchattacks"), pytest.importorskip("torchattack")


def signed_steps(model, images, labels, eps, steps=3):
    moved = images
    for _ in range(steps):
        moved = moved.detach().requires_grad_()
        (slopes,) = torch.autograd.grad(F.cross_entropy(model(moved), labels), moved)
        moved = (moved + eps / steps * slopes.sign()).clamp(0, 1)
    return moved


def passes(results, attack):
    return cell(results, attack=attack, target="second").gradient_passes


@pytest.mark.parametrize(
    ("spec", "own"),
    [
        ("torchattacks:MIFGSM:steps=4", lambda m: torchattacks.MIFGSM(m, EPS, steps=4)),
        ("TorchAttack:nifgsm:alpha=1/255", lambda m: torchattack.NIFGSM(m, eps=EPS, alpha=1 / 255)),
        (torchattacks.BIM, lambda m: torchattacks.BIM(m, EPS)),
        (signed_steps, lambda m: lambda x, y: signed_steps(m, x, y, EPS)),
        # These reach into the model.
        (
            "torchattack:SGM:hook_cfg=resnet50",
            lambda m: torchattack.SGM(m, eps=EPS, hook_cfg="resnet50"),
        ),
        (
            "torchattack:BPA:hook_cfg=resnet50",
            lambda m: torchattack.BPA(m, eps=EPS, hook_cfg="resnet50"),
        ),
    ],
)
def test_it_gives_what_it_gives_on_the_plain_model(spec, own):
    model, (images, labels) = resnet("torchvision"), batch(4, (32, 32))
    found = sp.craft(model, images, labels, spec, device="cpu")
    assert_same(found, own(copy.deepcopy(model))(images, labels), 1e-6)


def test_targeted_mode_is_each_librarys_own():
    model, (images, labels) = cnn(), batch()
    theirs = torchattacks.MIFGSM(model, EPS)
    theirs.set_mode_targeted_by_label(quiet=True)
    ours = lambda spec: sp.craft(model, images, labels, spec, targeted=True, device="cpu")  # noqa: E731
    assert_same(ours("torchattacks:MIFGSM"), theirs(images, labels), 1e-6)
    theirs = torchattack.MIFGSM(model, eps=EPS, targeted=True)
    assert_same(ours("torchattack:MIFGSM"), theirs(images, labels), 1e-6)
    with pytest.raises(sp.InputError, match="no targeted mode"):
        ours(signed_steps)


def test_passes_are_counted_and_unknown_ones_are_not_zero(run):
    def blind(model, images, labels, eps):
        return images + 2 * eps

    attacks = {"vmi": "torchattacks:VMIFGSM:steps=2,n=3", "steps": signed_steps, "blind": blind}
    results = run(attacks=attacks)
    assert (passes(results, "vmi"), passes(results, "steps")) == (8, 3)
    assert torch.tensor(passes(results, "blind")).isnan()
    assert results.distances.linf_max.max() == pytest.approx(8 / 255)
    said = " ".join(warnings(ReportedRun.of(results)))
    assert "outside the budget by blind were clipped" in said
    assert "cost of blind is unknown" in said
    assert "unknown" in results.latex(rows=["blind"])


def test_a_budget_of_passes_holds_for_them_too(run):
    attacks = ["torchattacks:MIFGSM", "torchattack:VMIFGSM:n=2", signed_steps]
    results = run(attacks=attacks, passes=6)
    assert set(results.table.query("surrogate == 'first'").gradient_passes) == {6}
    with pytest.raises(sp.InputError, match="takes 1 passes, and has no setting named steps"):
        run("other", attacks=["torchattacks:FGSM"], passes=6)


def test_random_ones_repeat_and_follow_the_seed():
    first, again, other = (
        sp.craft(cnn(), *batch(), "torchattacks:PGD:steps=1", seed=s) for s in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    ("attack", "options", "cause"),
    [
        ("torchattacks:MIFGSN", {}, "Did you mean 'MIFGSM'"),
        ("torchattacks:MIFGSM:step=3", {}, "Did you mean 'steps'"),
        ("torchattacks:MIFGSM+dim", {}, "loop of its own"),
        ("torchattacks:PGDL2", {}, "L2 budget only"),
        ("torchattack:PGD", {"norm": "l2", "eps": 1}, "L∞ budget only"),
        (torchattacks.FGSM(cnn()), {}, "bound to a model of its own"),
        (lambda images: images, {}, "is not an attack"),
        (lambda model, x, y, eps: x[:1], {}, "returned the shape"),
        (lambda model, x, y, eps: x.numpy(), {}, "as a tensor"),
    ],
)
def test_mistakes_are_named(attack, options, cause):
    with pytest.raises(sp.InputError, match=cause):
        sp.craft(cnn(), *batch(), attack, device="cpu", **options)


def test_a_gradient_can_be_differentiated_again():
    model, (images, _) = cnn().float(), batch()
    images, spent = images.float().requires_grad_(), []

    def curvature(network):
        (slopes,) = torch.autograd.grad(network(images).square().sum(), images, create_graph=True)
        return torch.autograd.grad(slopes.square().sum(), images)[0]

    handed = CountedModule(Surrogate(model, images[:1].detach(), "float32"), spent.append)
    assert_same(curvature(handed), curvature(model), 1e-3)
    assert sum(spent) >= 2 * len(images)


def test_the_specs_that_the_manual_calls_equal_are():
    page = (Path(__file__).parents[2] / "docs" / "peers.md").read_text("utf-8")
    equal = re.findall(r"^\| `(\w+)` \| `(\S+)` \| = \|$", page, re.MULTILINE)
    model, (images, labels) = cnn(), batch()
    assert len(equal) == 5
    for name, spec in equal:
        theirs = getattr(torchattacks, name)(model)(images, labels)
        assert_same(sp.craft(model, images, labels, spec, eps=8 / 255, device="cpu"), theirs, 1e-6)


@pytest.mark.parametrize(
    ("theirs", "ours", "budget"),
    [
        ("torchattacks:FGSM", "fgsm", {}),
        (
            "torchattacks:PGDL2:random_start=false,steps=1,alpha=9",
            "fgsm",
            {"norm": "l2", "eps": 0.1},
        ),
    ],
)
def test_a_grey_image_gets_the_whole_budget(theirs, ours, budget):
    images, labels = batch()
    grey = 0.2 + 0.6 * images[:, :1]
    found, expected = (sp.craft(cnn(), grey, labels, each, **budget) for each in (theirs, ours))
    assert_same(found - grey, expected - grey, 1e-4)


def test_a_function_is_told_where_a_patch_is():
    def white(model, images, labels, epsilon=1, mask=None):
        return images.maximum(mask)

    images, labels = batch()
    found = sp.craft(cnn(), images / 2, labels, white, patch=0.25)
    assert (found == 1).sum() == 3 * 3 * 36
    with pytest.raises(sp.InputError, match="argument named mask"):
        sp.craft(cnn(), images, labels, signed_steps, patch=0.25)


def test_single_layers_have_no_known_cost(run):
    def by_layers(model, images, labels, eps):
        model.head(model(images))
        return images

    assert torch.tensor(passes(run(attacks=[by_layers]), "by_layers")).isnan()
