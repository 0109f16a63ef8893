"""The strong recipes, and the parts that are their own."""

import copy
from collections import OrderedDict

import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from torch import nn

import spillover as sp
from attacks.tiny import (
    assert_same,
    batch,
    cnn,
    first_gradient,
    gradient,
    momentum_attack,
    resnet,
    vit,
    zero_shot,
)
from spillover.attacks.catalogue import parse_attack
from spillover.study.plan.attacks import list_attacks

IMAGES, LABELS = batch(2, (46, 47))


def test_level_divides_by_the_size_of_the_gradient_nearby():
    model, (images, labels) = cnn(), batch()
    bell = stats.norm.pdf(np.linspace(-3, 3, 31))
    kernel = (np.outer(bell, bell) / bell.sum() ** 2)[None, None]

    def levelled(x, m):
        g = gradient(model, x, labels).numpy()
        g = g / np.abs(g).mean((1, 2, 3), keepdims=True)
        around = ndimage.convolve(np.abs(g).mean(1, keepdims=True), kernel, mode="constant")
        return torch.tensor(g / (around + 0.1) ** 0.8)

    assert_same(sp.craft(model, images, labels, "level"), momentum_attack(levelled, images))


@pytest.mark.parametrize("library", ["timm", "torchvision"])
@pytest.mark.parametrize("last", ["bn2", "bn3"])
def test_soften_equals_a_network_with_weaker_late_branches(library, last):
    model = resnet(library, bottleneck=last == "bn3")
    weaker = copy.deepcopy(model)
    for block in (*weaker.layer3, *weaker.layer4):
        for values in getattr(block, last).parameters():
            values.data *= 0.6
    assert_same(first_gradient(model, IMAGES, LABELS, "soften"), gradient(weaker, IMAGES, LABELS))


def test_soften_leaves_other_networks_alone():
    model, (images, labels) = cnn(), batch()
    assert_same(sp.craft(model, images, labels, "soften"), sp.craft(model, images, labels))


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_thin_equals_a_transformer_with_weaker_mlps(library):
    model, (images, labels) = vit(library), batch()
    weaker = copy.deepcopy(model)
    ends = [m for path, m in weaker.named_modules() if path.endswith("mlp.fc2")]
    for keep, layer in zip((0.85, 0.85, 0.6), ends, strict=True):
        for values in layer.parameters():
            values.data *= keep
        layer.register_full_backward_hook(lambda _, found, __: (0.65 * found[0],))
    expected = gradient(lambda x: getattr(output := weaker(x), "logits", output), images, labels)
    assert_same(first_gradient(model, images, labels, "thin"), expected)


def test_thin_does_not_take_a_classifier_for_the_mlp_of_every_block():
    class Block(nn.Module):
        def __init__(self, block):
            super().__init__()
            self.attn, self.ffn = block.attn, block.mlp

        def forward(self, x):
            return x + self.ffn(x + self.attn(x))

    trunk, (images, labels) = vit(), batch()
    trunk.blocks = nn.Sequential(*map(Block, trunk.blocks))
    head, trunk.head = trunk.head, nn.Identity()
    model = nn.Sequential(OrderedDict(trunk=trunk, mlp=head))
    assert_same(first_gradient(model, images, labels, "thin"), gradient(model, images, labels))


@pytest.mark.parametrize("model", [cnn, zero_shot])
def test_thin_leaves_cnns_and_encoders_alone(model):
    model, (images, labels) = model(), batch()
    assert_same(sp.craft(model, images, labels, "thin"), sp.craft(model, images, labels))


@pytest.mark.parametrize("passes", [10, 50, 200])
def test_a_targeted_study_gets_the_targeted_recipe(passes):
    spec = f"strong-{passes}:kernel=7"
    study = sp.Study(data="photos", surrogates=["a"], targets=["b"], attacks=[spec], targeted=True)
    (planned,) = list_attacks(study, {})
    assert planned.recipe == parse_attack(spec, targeted=True) != parse_attack(spec)
    assert (planned.recipe.cost, planned.recipe.settings()["tim.kernel"]) == (passes, 7)


def test_craft_uses_the_targeted_recipe():
    model, (images, labels) = cnn(), batch()
    named, aimed, plain = (
        sp.craft(model, images, labels, attack, targeted=True)
        for attack in (
            "strong-10",
            parse_attack("strong-10", targeted=True),
            parse_attack("strong-10"),
        )
    )
    assert torch.equal(named, aimed)
    assert not torch.equal(named, plain)
