"""Backward-pass methods, against backward passes written by hand."""

from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision

import spillover as sp
from attacks.tiny import (
    assert_same,
    batch,
    cnn,
    derivative,
    first_gradient,
    gradient,
    length,
    resnet,
    seeded,
    vit,
    watch,
)

IMAGES, LABELS = batch(2, (46, 47))
SMALL, _ = batch(2)
RESNETS = pytest.mark.parametrize("bottleneck", [False, True])
LIBRARIES = pytest.mark.parametrize("library", ["timm", "torchvision"])


def with_gradient_of(stand_in, value):
    return value.detach() + (stand_in - stand_in.detach())


def on_gradient(features, rule):
    copy = features.clone()
    copy.register_hook(rule)
    return copy


def branch(block, x, relu=F.relu):
    x = block.bn2(block.conv2(relu(block.bn1(block.conv1(x)))))
    return block.bn3(block.conv3(relu(x))) if hasattr(block, "conv3") else x


def resnet_gradient(model, run_block, pool=None):
    """`run_block` gets (stage, index), the block, its input and its shortcut."""

    def forward(x):
        x = (pool or model.maxpool)(F.relu(model.bn1(model.conv1(x))))
        for stage in (1, 2, 3, 4):
            for index, block in enumerate(getattr(model, f"layer{stage}")):
                x = run_block((stage, index), block, x, (block.downsample or torch.clone)(x))
        return model.fc(x.mean((2, 3)))

    return gradient(forward, IMAGES, LABELS)


@RESNETS
@LIBRARIES
def test_sgm(library, bottleneck):
    def run_block(place, block, x, shortcut):
        gamma, output = 0.2 if place[1] else 1, branch(block, x)
        return F.relu(shortcut + with_gradient_of(gamma * output, output))

    model = resnet(library, bottleneck)
    assert_same(
        first_gradient(model, IMAGES, LABELS, "fgsm+sgm"), resnet_gradient(model, run_block)
    )


@pytest.mark.parametrize("build", [timm.models.DenseNet, torchvision.models.DenseNet])
def test_sgm_in_a_densenet(build):
    model = seeded(lambda: build(growth_rate=2, block_config=(2, 2), num_classes=5))
    found = first_gradient(model, IMAGES, LABELS, "fgsm+sgm")
    for layer in model.modules():
        if "DenseLayer" in type(layer).__name__:
            layer.register_forward_hook(lambda _, x, new: with_gradient_of(new / 2, new))
    assert_same(found, gradient(model, IMAGES, LABELS))


@RESNETS
@LIBRARIES
@pytest.mark.parametrize(
    ("attack", "gamma"), [("linbp", 1), ("linbp+sgm", 0.2), ("sgm+linbp", 0.2)]
)
def test_linbp(library, bottleneck, attack, gamma):
    def run_block(place, block, x, shortcut):
        entry = on_gradient(x, lambda g: g * (gamma if place[1] else 1))
        if place < (3, 1):
            return F.relu(shortcut + branch(block, entry))
        norms = []
        entry = on_gradient(entry, lambda g: g * norms[0] / length(g))
        linear = branch(block, entry, lambda z: with_gradient_of(z, F.relu(z)))

        @torch.enable_grad()
        def note_ordinary_norm(g):
            norms.append(length(derivative(lambda z: branch(block, z) * g, x)))

        return F.relu(shortcut + on_gradient(linear, note_ordinary_norm))

    model = resnet(library, bottleneck)
    found = first_gradient(model, IMAGES, LABELS, f"fgsm+{attack}")
    assert_same(found, resnet_gradient(model, run_block))


@RESNETS
@LIBRARIES
def test_bpa(library, bottleneck):
    def run_block(place, block, x, shortcut):
        relu = F.relu if place < (3, 1) else lambda z: with_gradient_of(F.silu(z), F.relu(z))
        return relu(shortcut + branch(block, x, relu))

    def pool(x):
        """The gradient of logsumexp is the softmax."""
        windows = F.pad(x, (1,) * 4, value=-1e3).unfold(2, 3, 2).unfold(3, 3, 2)
        return with_gradient_of((10 * windows).logsumexp((4, 5)) / 10, windows.amax((4, 5)))

    model = resnet(library, bottleneck)
    found = first_gradient(model, IMAGES, LABELS, "fgsm+bpa")
    assert_same(found, resnet_gradient(model, run_block, pool))


def vit_logits(model, x, attention=torch.clone, qkv=torch.clone, mlp=torch.clone):
    """Either library's ViT, with functions on the probabilities and on the two inputs."""
    if hasattr(model, "blocks"):
        x, norm, head = model._pos_embed(model.patch_embed(x)), model.norm, model.head
        blocks = [(b.norm1, [b.attn.qkv], b.attn.proj, b.norm2, b.mlp) for b in model.blocks]
    else:
        x, norm, head = model.vit.embeddings(x), model.vit.layernorm, model.classifier
        blocks = [
            (b.layernorm_before, [a.q_proj, a.k_proj, a.v_proj], a.o_proj, b.layernorm_after, b.mlp)
            for b in model.vit.layers
            for a in [b.attention]
        ]
    for before, projections, output, after, feed_forward in blocks:
        tokens = qkv(before(x))
        joined = torch.cat([project(tokens) for project in projections], 2)
        q, k, v = joined.unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        x = x + output((attention((q @ k.mT / 2).softmax(3)) @ v).transpose(1, 2).flatten(2))
        x = x + feed_forward(mlp(after(x)))
    return head(norm(x)[:, 0])


def unfused_timm():
    model = vit()
    for block in model.blocks:
        block.attn.fused_attn = False
    return model


VITS = pytest.mark.parametrize(
    "build",
    [vit, unfused_timm, partial(vit, "hf"), partial(vit, "hf", attn_implementation="eager")],
)


@VITS
def test_pna(build):
    model = build()
    seen = watch(model, SMALL, LABELS, "pna:steps=2,grid=3,patches=6,step=0.01")
    change = 0.01 * seen.directions[0].sign()
    change = (SMALL + change).clamp(0, 1) - SMALL
    for view, found, reward in zip(
        seen.views, seen.directions, [0, 0.1 * change / length(change)], strict=True
    ):
        whole = gradient(lambda x: vit_logits(model, x, torch.detach), view, LABELS)
        shown = (found - reward).abs() > 1e-14
        assert shown.sum((1, 2, 3)).tolist() == [6 * 48] * 2
        assert_same(found - reward, whole * shown, 1e-5)
    assert_same(seen.views[1], SMALL + change * shown)


def in_attention(g):
    kept, width = g / 4, g.shape[3]
    for image, head in torch.ones(g.shape[:2]).nonzero():
        for place in (g[image, head].argmax(), g[image, head].argmin()):
            kept[image, head, place // width] = kept[image, head, :, place % width] = 0
    return kept


def in_tokens(scale, g):
    kept = scale * g
    for image, channel in torch.ones_like(g[:, 0]).nonzero():
        column = g[image, :, channel]
        kept[image, column.argmax(), channel] = kept[image, column.argmin(), channel] = 0
    return kept


def edit_output_gradients(model, rules):
    """`rules` goes by the end of a module's path."""
    for path, module in model.named_modules():
        for rule in (rule for end, rule in rules.items() if path.endswith(end)):
            module.register_forward_hook(lambda _, x, new, rule=rule: on_gradient(new, rule))


@VITS
def test_tgr(build, monkeypatch):
    model, softmax = build(), torch.Tensor.softmax
    found = first_gradient(model, SMALL, LABELS, "fgsm+tgr")
    rules = dict.fromkeys(["qkv", "q_proj", "k_proj", "v_proj"], partial(in_tokens, 0.75))
    edit_output_gradients(model, rules | {"mlp": partial(in_tokens, 0.5)})
    monkeypatch.setattr(
        torch.Tensor, "softmax", lambda scores, dim: softmax(on_gradient(scores, in_attention), dim)
    )
    assert_same(found, gradient(partial(vit_logits, model), SMALL, LABELS), 1e-5)


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
def test_tgr_edits_what_torchs_old_backward_hooks_are_given():
    """Its authors put such hooks on these three modules, and each sees the last operation only."""

    def tokens(scale, _module, given, _):
        return (in_tokens(scale, given[0].view(2, 10, -1)).view(given[0].shape), *given[1:])

    model = unfused_timm()
    found = first_gradient(model, SMALL, LABELS, "fgsm+tgr")
    for block in model.blocks:
        block.attn.attn_drop.register_backward_hook(lambda _, given, __: (in_attention(given[0]),))
        block.attn.qkv.register_backward_hook(partial(tokens, 0.75))
        block.mlp.register_backward_hook(partial(tokens, 0.5))
    assert_same(found, gradient(model, SMALL, LABELS), 1e-5)


@VITS
def test_tgr_at_the_inputs(build):
    model, rules = build(), [in_attention, partial(in_tokens, 0.75), partial(in_tokens, 0.5)]
    taps = [partial(on_gradient, rule=rule) for rule in rules]
    expected = gradient(lambda x: vit_logits(model, x, *taps), SMALL, LABELS)
    assert_same(first_gradient(model, SMALL, LABELS, "fgsm+tgr:at=input"), expected, 1e-5)


def test_tgr_finds_the_channels_of_convolutional_blocks():
    def in_maps(scale, g):
        return in_tokens(scale, g.flatten(2).mT).mT.reshape(g.shape)

    sizes = {"img_size": 32, "init_channels": 4, "embed_dim": 8, "depth": (1, 1, 1), "num_heads": 2}
    build = partial(timm.models.Visformer, patch_size=8, num_classes=5, group=1, attn_stage="011")
    model, images = seeded(partial(build, **sizes)), batch(2, (32, 32))[0]
    found = first_gradient(model, images, LABELS, "fgsm+tgr:attention=0")
    for module in model.modules():
        if hasattr(module, "qkv"):
            module.fused_attn = False
            module.attn_drop.register_forward_hook(lambda _, x, new: new.detach())
    edit_output_gradients(model, {"qkv": partial(in_maps, 0.75), "mlp": partial(in_maps, 0.5)})
    assert_same(found, gradient(model, images, LABELS), 1e-5)


@pytest.mark.parametrize("name", ["sgm", "linbp", "bpa", "pna", "tgr"])
def test_another_architecture_is_refused(name):
    with pytest.raises(sp.InputError, match=f"{name} needs .* this surrogate has none"):
        sp.craft(cnn(), SMALL, LABELS, name)


def test_an_optional_tap_steps_aside():
    found = sp.craft(cnn(), SMALL, LABELS, "sgm:optional=true")
    assert torch.equal(found, sp.craft(cnn(), SMALL, LABELS, "mi-fgsm"))
