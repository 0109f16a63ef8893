import pytest
import torch
import torch.nn.functional as F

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
    project,
    resnet,
    seeded,
    vit,
    watch,
    zero_shot,
)
from spillover.data.classes import Classes
from spillover.models.ensemble import Ensemble
from spillover.models.fast import accelerate
from spillover.models.network import Network
from spillover.models.surrogate import Surrogate

IMAGES, LABELS = batch()
FIRST, SECOND = cnn(), cnn(seed=1)


def test_the_loss_of_the_mean_logits_of_members_of_mixed_sizes():
    def mean_logits(x):
        small = F.interpolate(x, (8, 9), mode="bilinear", antialias=True)
        return (FIRST(x) + SECOND((small - 0.5) / 0.25)) / 2

    members = [FIRST, Network(SECOND, input_size=(8, 9), mean=[0.5], std=[0.25])]
    expected = momentum_attack(lambda x, m: gradient(mean_logits, x, LABELS), IMAGES)
    seen = watch(members, IMAGES, LABELS, "mi-fgsm")
    assert_same(seen.result, expected)
    assert_same(Ensemble(members)(IMAGES), mean_logits(IMAGES))
    assert seen.state.passes == 20
    assert watch(members, IMAGES, LABELS, "sim", passes=40).state.passes == 40


def test_a_member_may_give_probabilities_or_be_an_ensemble():
    soft = Wrapped(SECOND, lambda model, x: model(x).softmax(1))
    found = first_gradient([Ensemble([FIRST, FIRST]), soft], IMAGES, LABELS, "fgsm")
    assert_same(found, gradient(lambda x: (2 * FIRST(x) + SECOND(x)) / 3, IMAGES, LABELS))


def test_ft_taps_each_member():
    def shifted(model, x):
        return model[-1](model[:-1](x) + 2)

    attack = "ft-fgsm:strategy=V,r=0,s=2,m=3,site=head"
    expected = gradient(lambda x: (shifted(FIRST, x) + shifted(SECOND, x)) / 2, IMAGES, LABELS)
    assert_same(first_gradient([FIRST, SECOND], IMAGES, LABELS, attack), expected)


@pytest.mark.parametrize(
    "attack", ["ft:r=auto,strategy=I", "sgm+tgr:mu=0", "fia:points=2", "cfm:cfm.p=1"]
)
def test_taps_find_their_sites_in_a_mixed_ensemble(attack):
    members = [resnet(), vit()]
    found = first_gradient(members, IMAGES, LABELS, f"{attack},steps=1")
    assert found.abs().sum() > 0
    assert not torch.allclose(found, first_gradient(members, IMAGES, LABELS, "fgsm"))


def test_members_are_on_the_fast_path(monkeypatch):
    monkeypatch.setattr(accelerate, "fast_at_bfloat16", lambda device: True)
    fast = Surrogate(Ensemble([FIRST, SECOND]), IMAGES[:1].float(), "auto").fast()
    assert {"folded batch norm", "channels last", "bfloat16"} <= set(fast.rewrites)


def test_members_with_other_classes_average_their_losses():
    wider = cnn(seed=1, classes=7)
    own = wider(IMAGES).argmax(1)

    def estimate(x, m):
        return (gradient(FIRST, x, LABELS) + gradient(wider, x, own)) / 2

    seen = watch([FIRST, wider], IMAGES, LABELS, "mi-fgsm")
    assert_same(seen.directions[0], estimate(IMAGES, 0))
    assert_same(seen.result, momentum_attack(estimate, IMAGES))
    assert seen.state.passes == 20
    with pytest.raises(sp.InputError, match="Member 2 of the ensemble lacks"):
        sp.craft([FIRST, wider], IMAGES, LABELS, targeted=True)


def test_classes_are_matched_by_name():
    wider, places = cnn(seed=1, classes=7), torch.tensor([3, 0, 6, 2, 5])
    members = [
        Network(FIRST, classes=Classes.named("abcde")),
        Network(wider, classes=Classes.named("bxdayec")),
    ]
    expected = -(gradient(FIRST, IMAGES, LABELS) + gradient(wider, IMAGES, places[LABELS])) / 2
    assert_same(first_gradient(members, IMAGES, LABELS, "fgsm", targeted=True), expected)
    answers = FIRST(IMAGES).log_softmax(1) + wider(IMAGES).log_softmax(1)[:, places]
    assert_same(Ensemble(members)(IMAGES), answers / 2)
    strangers = Ensemble([members[0], Network(SECOND, classes=Classes.named("vwxyz"))])
    assert not strangers.has_the_classes(1)


def test_an_encoder_has_a_loss_of_its_own():
    encoder = zero_shot()
    expected = (gradient(FIRST, IMAGES, LABELS) + gradient(encoder, IMAGES, LABELS)) / 2
    assert_same(first_gradient([FIRST, encoder], IMAGES, LABELS, "fgsm"), expected)


@pytest.mark.parametrize(
    "attack", ["dem+ft:m=2", "apgd+dlr:rival=1", "cfm:cfm.p=1", "fia:points=2"]
)
def test_other_parts_work_on_unlike_members(attack):
    members = [resnet(), cnn(classes=2), zero_shot()]
    whole, apart = (
        sp.craft(members, IMAGES, LABELS, f"{attack},steps=2", chunk=chunk) for chunk in (64, 2)
    )
    assert_same(apart - IMAGES, whole - IMAGES)


@pytest.mark.parametrize("second", [SECOND, zero_shot()], ids=["logits", "losses"])
def test_cwa(second):
    def joint(x):
        if second is SECOND:
            return gradient(lambda x: (FIRST(x) + SECOND(x)) / 2, x, LABELS)
        return gradient(FIRST, x, LABELS) + gradient(second, x, LABELS)

    inner = torch.zeros_like(IMAGES)

    def move(x, m):
        point = project(x - EPS / 15 * joint(x).sign(), IMAGES)
        for member in (FIRST, second):
            slope = gradient(member, point, LABELS)
            point = project(point + 250 * inner.add_(slope / length(slope)), IMAGES)
        return point - x

    seen = watch([FIRST, second], IMAGES, LABELS, "cwa")
    assert_same(seen.result, momentum_attack(move, IMAGES, step=EPS / 5))
    assert seen.state.passes == 40
    assert watch([FIRST, second], IMAGES, LABELS, "cwa+dim", passes=12).state.passes == 12


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_cwa_in_a_corner_of_the_budget_is_not_dead():
    linear = seeded(lambda: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(432, 2)))
    images = IMAGES * 0.5 + 0.25
    found = sp.craft(linear, images, LABELS % 2, "cwa:inner=1e9")
    assert_same((found - images).abs(), torch.full_like(images, EPS))
