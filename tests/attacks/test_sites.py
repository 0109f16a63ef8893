import pytest
import timm
import torch
import torchvision
from torch import nn

import spillover as sp
from attacks.tiny import (
    Wrapped,
    assert_same,
    batch,
    cnn,
    first_gradient,
    resnet,
    seeded,
    vit,
)
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate

IMAGES, LABELS = batch()
LARGE, _ = batch(1, (64, 64))


def surrogate_of(model, images=IMAGES):
    return Surrogate(model, images[:1], "float32")


def plain_cnn():
    layers = nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)
    return nn.Sequential(*layers)


class Own(nn.Module):
    """Its layers are not defined in the order in which they run, and it pools with a function."""

    def __init__(self):
        super().__init__()
        self.score, self.unused = nn.Linear(4, 5), nn.Linear(4, 5)
        self.body = nn.Conv2d(3, 4, 3)

    def forward(self, images):
        return self.score(self.body(images).tanh().mean((2, 3)))


@pytest.mark.parametrize(
    ("build", "images", "head", "unpooled", "middle"),
    [
        (resnet, LARGE, "fc", "global_pool", "layer2"),
        (resnet, IMAGES, "fc", "global_pool", "layer2"),
        (lambda: resnet("torchvision"), LARGE, "fc", "avgpool", "layer2"),
        (lambda: seeded(plain_cnn), IMAGES, "3", "1", "2"),
        (
            lambda: seeded(lambda: timm.create_model("mobilenetv3_small_050")),
            LARGE,
            "classifier",
            "global_pool",
            "blocks.2",
        ),
        (
            lambda: seeded(torchvision.models.squeezenet1_1),
            LARGE,
            "classifier.1",
            "classifier.3",
            "features.8",
        ),
        (vit, IMAGES, "head", None, "blocks.0"),
        (lambda: vit("hf"), IMAGES, "classifier", None, "vit.layers.0"),
        (lambda: seeded(Own), IMAGES, "score", None, "body"),
    ],
)
def test_named_sites(build, images, head, unpooled, middle):
    surrogate = surrogate_of(build(), images)
    assert surrogate.sites("head") == [Site(head, at="input")]
    assert surrogate.sites("middle") == surrogate.sites("absent|middle") == [Site(middle)]
    if unpooled:
        assert surrogate.sites("unpooled") == [Site(unpooled, at="input")]
    else:
        with pytest.raises(sp.InputError, match="Candidates"):
            surrogate.sites("unpooled")


@pytest.mark.parametrize(
    ("build", "head"),
    [
        (resnet, "fc"),
        (vit, "head"),
        (lambda: vit("hf"), "classifier"),
        (lambda: seeded(Own), "score"),
    ],
)
def test_the_head_site_holds_the_input_of_the_last_layer(build, head):
    """With r = 0, strategy V only adds s, which is a change to that layer's bias."""
    found = first_gradient(build(), IMAGES, LABELS, "ft-fgsm:strategy=V,r=0,s=2,m=2,site=head")
    layer = (shifted := build()).get_submodule(head)
    layer.bias.data += 2 * layer.weight.data.sum(1)
    assert_same(found, first_gradient(shifted, IMAGES, LABELS, "fgsm"))


def test_errors_list_the_candidates():
    with pytest.raises(sp.InputError, match=r"'layer9' was not found.*layer1, .*layer4, .*fc\."):
        sp.craft(resnet(), IMAGES, LABELS, "ft:site=layer9")
    headless = Wrapped(cnn()[:-1], lambda model, x: model(x)[:, :5])
    with pytest.raises(sp.InputError, match=r"'head' was not found.*site=NAME.*model\.6"):
        sp.craft(headless, IMAGES, LABELS, "ft:site=head")


def test_a_reused_module_is_tapped_at_one_call():
    surrogate, seen = surrogate_of(model := resnet("torchvision")), []
    (last,) = surrogate.sites("layer1.0.relu")
    surrogate.fast([last])(IMAGES, [(last, lambda features: seen.append(features) or features)])
    stem = model.maxpool(model.relu(model.bn1(model.conv1(IMAGES))))
    assert last.call == 1
    assert_same(torch.cat(seen), model.layer1[0](stem))


@pytest.mark.parametrize(
    ("site", "layers"),
    [(Site("0"), 1), (Site("1", at="input"), 1), (Site("1"), 2), (Site("0", at="input"), 0)],
)
def test_folding_never_changes_what_a_tap_sees(site, layers):
    model = cnn()
    fast = surrogate_of(model).fast([site])
    assert "folded batch norm" in fast.rewrites
    expected = model[layers:](model[:layers](IMAGES).square())
    assert_same(fast(IMAGES, [(site, torch.square)]), expected)


@pytest.mark.parametrize("at", ["output", "input", "instead", "attention"])
def test_an_edit_that_fails_leaves_nothing_behind(at):
    model = vit()
    fast = surrogate_of(model).fast()
    with pytest.raises(ZeroDivisionError):
        fast(IMAGES, [(Site("blocks.0.attn", at=at), lambda features: 1 / 0)])
    assert_same(fast(IMAGES), model(IMAGES))
