import pytest
import torch
import torch.nn.functional as F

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
    vit,
    watch,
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


def test_members_must_share_their_classes():
    with pytest.raises(sp.InputError, match=r"different classes \(5, 7 outputs\)"):
        sp.craft([FIRST, cnn(classes=7)], IMAGES, LABELS)
    with pytest.raises(sp.InputError, match="same order"):
        Ensemble([Network(FIRST, classes=Classes.named(names)) for names in ("abcde", "bacde")])
