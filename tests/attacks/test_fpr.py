"""FPR, against hooks on a plain transformer."""

import copy

import pytest
import timm
import torch

import spillover as sp
from attacks.tiny import CLASSES, assert_same, batch, cnn, gradient, momentum_attack, seeded, vit
from spillover.attacks.taps.refinement import FPR
from spillover.models.surrogate import Surrogate
from spillover.support.randomness import Draws

IMAGES, LABELS = batch()
SIZES = {"img_size": 12, "patch_size": 4, "embed_dim": 8, "depth": 12, "num_heads": 2}
DEEP = seeded(lambda: timm.models.VisionTransformer(num_classes=CLASSES, **SIZES))


def carrying(model, ends):
    """A copy whose modules of these names keep a momentum of their outputs."""
    model, last = copy.deepcopy(model), {}

    def carry(module, inputs, output):
        refined = 0.8 * output + 0.3 * last.get(module, 0)
        last[module] = refined.detach()
        return refined

    for path, module in model.named_modules():
        if path.endswith(ends):
            module.register_forward_hook(carry)
    return model


def test_the_whole_attack():
    model, steps = carrying(DEEP, (".attn", ".mlp")), []
    for number in (0, 1, 4, 9, 11):

        def diversify(module, inputs, attention, path=f"blocks.{number}.attn"):
            draws = Draws.for_images(0, range(3)).fork("fpr", len(steps) - 1, path)
            gains = draws.fork(copy=torch.zeros(3).long()).uniform(2, 10, 10, low=-24, high=26)
            return (attention * gains).softmax(-1)

        model.blocks[number].attn.fused_attn = False
        model.blocks[number].attn.attn_drop.register_forward_hook(diversify)

    def estimate(x, m):
        steps.append(x)
        return gradient(model, x, LABELS)

    expected = momentum_attack(estimate, IMAGES, steps=4)
    assert_same(sp.craft(DEEP, IMAGES, LABELS, "fpr:steps=4", device="cpu"), expected)


def test_the_sites_in_a_hugging_face_transformer():
    surrogate = Surrogate(vit("transformers"), IMAGES[:1], "float32")
    outputs = [site.path for site in FPR().sites(surrogate) if site.at == "output"]
    assert len(outputs) == 6
    for attention, mlp in zip(outputs[::2], outputs[1::2], strict=True):
        assert attention.endswith(("attention.output.dense", "attention.o_proj"))
        assert mlp.endswith(("output.dense", "mlp"))
        assert "attention" not in mlp


@pytest.mark.parametrize(
    "attack",
    ["strong-10+fpr:steps=3", "sim+fpr:steps=3", "vmi+fpr+ft:steps=2,samples=2,m=2,site=blocks.0"],
)
def test_it_joins_other_parts_in_chunks_of_any_size(attack):
    whole, apart = (sp.craft(vit(), IMAGES, LABELS, attack, chunk=chunk) for chunk in (64, 2))
    assert_same(apart, whole)
    assert not torch.equal(whole, sp.craft(vit(), IMAGES, LABELS, f"{attack},carried=0"))


def test_other_surrogates():
    with pytest.raises(sp.InputError, match="fpr needs the attention layers"):
        sp.craft(cnn(), IMAGES, LABELS, "fpr")
    plain = sp.craft(cnn(), IMAGES, LABELS)
    assert_same(sp.craft(cnn(), IMAGES, LABELS, "fpr:optional=true"), plain)
