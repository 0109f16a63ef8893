"""The fast copy computes what the network computes."""

import copy
import platform
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import pytest
import timm
import torch
import torchvision.transforms.v2
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from drawing import pairs
from spillover.models.fast import accelerate as acceleration
from spillover.models.fast.elementwise import kernels_on_trial
from spillover.models.fast.graphs import can_be_replayed
from spillover.models.fast.packing import pack_weights
from spillover.models.kernels import direct, sparse, winograd
from spillover.models.kernels.gpu import GpuKernel
from spillover.models.network import Network, frozen_copy, resize
from spillover.models.runtime.devices import fast_at_bfloat16
from spillover.models.surrogate import Surrogate
from spillover.models.training.convolutions import speed_up_training

needs_bfloat16 = pytest.mark.skipif(
    not fast_at_bfloat16(torch.device("cpu")), reason="needs a CPU with bfloat16 instructions"
)


def behaviour(model, images):
    images = images.clone().requires_grad_()
    output = model(images)
    mixture = torch.arange(output.numel()).cos().view(output.shape)
    return output.detach(), torch.autograd.grad((output * mixture).sum(), images)[0]


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def assert_packed_like_plain(convolution, images, within=2e-5):
    expected = behaviour(copy.deepcopy(convolution).float(), images.float())
    pack_weights(Network(convolution.requires_grad_(False)))
    assert hasattr(convolution, "kernels")
    for found, true in zip(behaviour(convolution, images), expected, strict=True):
        assert error(found, true) < within


@given(st.sampled_from([3, 8]), pairs(1, 7), pairs(1, 3), pairs(0, 3), pairs(7, 18), st.booleans())
def test_packed_convolutions_and_their_gradients(channels, kernel, stride, padding, size, bias):
    torch.manual_seed(0)
    convolution = nn.Conv2d(channels, 5, kernel, stride, padding, bias=bias)
    assert_packed_like_plain(convolution, torch.randn(2, channels, *size))


def packing_every_layer():
    """Depthwise layers are packed only in bfloat16, which many CPUs lack."""
    return patch("spillover.models.fast.packing._gains", return_value=True)


@given(st.integers(1, 2), pairs(1, 5), pairs(2, 3), pairs(0, 3), pairs(5, 18))
def test_strided_depthwise_convolutions(multiplier, kernel, stride, padding, size):
    torch.manual_seed(0)
    convolution = nn.Conv2d(3, 3 * multiplier, kernel, stride, padding, groups=3)
    with packing_every_layer():
        assert_packed_like_plain(convolution, torch.randn(2, 3, *size))


@given(st.sampled_from([3, 8]), pairs(1, 5), pairs(5, 18), st.booleans())
def test_padding_that_is_given_in_words(channels, kernel, size, depthwise):
    torch.manual_seed(0)
    groups = channels if depthwise else 1
    for convolution in (
        timm.layers.Conv2dSame(channels, channels, kernel, 2, groups=groups),
        nn.Conv2d(channels, 5, tuple(side | 1 for side in kernel), padding="same"),
        nn.Conv2d(channels, 5, kernel, padding="valid"),
    ):
        with packing_every_layer() if convolution.groups > 1 else nullcontext():
            assert_packed_like_plain(convolution, torch.randn(2, channels, *size))


@needs_bfloat16
@given(st.sampled_from([3, 32]), pairs(1, 5), pairs(1, 2), pairs(0, 2), st.booleans())
def test_packed_convolutions_in_bfloat16(channels, kernel, stride, padding, depthwise):
    torch.manual_seed(0)
    groups = channels if depthwise and stride != (1, 1) else 1
    convolution = nn.Conv2d(channels, channels, kernel, stride, padding, groups=groups).bfloat16()
    assert_packed_like_plain(convolution, torch.randn(2, channels, 9, 12).bfloat16(), within=1e-2)


@pytest.mark.parametrize(("side", "stride"), [(3, 2), (4, 4), (7, 2), (11, 4)])
@pytest.mark.parametrize("size", [(11, 11), (12, 13), (14, 15)])
@pytest.mark.parametrize("channels", [3, 16])
def test_long_strides_and_kernels_that_cover_their_whole_input(side, stride, size, channels):
    torch.manual_seed(0)
    assert_packed_like_plain(nn.Conv2d(channels, 16, side, stride), torch.randn(2, channels, *size))


@given(st.integers(1, 4), pairs(14, 45), pairs(0, 2), st.booleans())
def test_winograd_convolutions_and_their_gradients(count, size, padding, bias):
    torch.manual_seed(0)
    convolution = nn.Conv2d(35, 40, 3, padding=padding, bias=bias)
    maps = torch.randn(count, 35, *size)
    kernel = winograd.WinogradKernel(convolution.weight.detach(), convolution.bias, padding)
    assert error(kernel(maps), convolution(maps)) < 2e-5
    # Which kernel is fastest depends on the machine's threads.
    with patch.object(winograd, "relative_time", return_value=0):
        assert_packed_like_plain(convolution, maps)
    assert all("_winograd" in vars(convolution.kernels[way]) for way in ("forward", "backward"))


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=needs_bfloat16)]
)
@pytest.mark.parametrize("rows", [(), (0,), (3,), (2, 5), (2, 1, 3)])
@pytest.mark.parametrize("bias", [False, True])
def test_linear_layers_give_gradients_of_any_order(dtype, rows, bias, direct_products):
    torch.manual_seed(0)
    layers = nn.Linear(150, 230, bias), nn.ReLU(inplace=True), nn.Linear(230, 150, bias), nn.Tanh()
    fast = nn.Sequential(*layers).to(dtype).requires_grad_(False)
    plain = copy.deepcopy(fast).double()
    pack_weights(Network(fast))
    assert type(fast[0]) is not nn.Linear or platform.machine() != "x86_64"
    inputs = torch.randn(150, *rows).movedim(0, -1).to(dtype).requires_grad_()

    def derivatives(output):
        (first,) = torch.autograd.grad(output.sum(), inputs, create_graph=True)
        return output.double(), first, *torch.autograd.grad(first.square().sum(), inputs)

    within = 1e-5 if dtype == torch.float32 else 0.03
    found, expected = derivatives(fast(inputs)), derivatives(plain(inputs.double()))
    torch.testing.assert_close(found, expected, rtol=0, atol=within)


@pytest.mark.parametrize("shape", [(400,), (1,), (1, 400)])
def test_a_bias_of_any_shape_and_strides(shape):
    torch.manual_seed(0)
    inputs, weight, bias = (
        torch.randn(3, 100),
        torch.randn(400, 100),
        torch.randn(*shape, 2)[..., 0],
    )
    assert error(direct.linear(inputs, weight, bias), inputs @ weight.T + bias) < 1e-6


@given(st.integers(1, 3), pairs(1, 2), pairs(1, 2), pairs(0, 1), pairs(2, 5), st.booleans())
def test_the_gpu_kernel(count, kernel, stride, padding, size, bias):
    torch.manual_seed(0)
    for layer in nn.Conv2d(5, 7, kernel, stride, padding, bias=bias), nn.Conv2d(5, 7, 1):
        layer.requires_grad_(False)
        maps = torch.randn(count, 5, *size)
        found = GpuKernel(layer.weight, layer.bias, layer.padding, layer.stride)(maps)
        assert error(found, layer(maps)) < 1e-5


@given(st.integers(1, 4), pairs(3, 45), pairs(0, 2), st.booleans())
def test_convolutions_for_training_give_every_gradient(count, size, padding, bias):
    torch.manual_seed(0)
    plain = nn.Conv2d(35, 40, 3, padding=padding, bias=bias)
    speed_up_training(fast := copy.deepcopy(plain))
    maps = torch.randn(count, 35, *size, requires_grad=True)
    with patch.object(winograd, "relative_time", return_value=0):
        outputs = fast(maps), plain(maps)
    slopes = torch.randn_like(outputs[0])
    found, expected = (
        (output, *torch.autograd.grad(output, [maps, *layer.parameters()], slopes))
        for output, layer in zip(outputs, (fast, plain), strict=True)
    )
    assert max(map(error, found, expected)) < 2e-5
    assert type(outputs[0].grad_fn) is not type(outputs[1].grad_fn)


@pytest.mark.parametrize("kind", [sparse.SparseKernel, winograd.WinogradKernel])
def test_kernels_ignore_the_default_float_type(kind):
    weight, maps = torch.ones(48, 16, 3, 3), torch.ones(1, 16, 5, 5)
    geometry = [(0, 0), (1, 1)] if kind is sparse.SparseKernel else [(0, 0)]
    torch.set_default_dtype(torch.float64)
    try:
        found = kind(weight, None, *geometry)(maps.contiguous(memory_format=torch.channels_last))
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(found, torch.full((1, 48, 3, 3), 144.0), rtol=1e-5, atol=0)


def with_statistics(model):
    """Batch norms that do something, as a trained network's do."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.weight.data, module.running_var):
                values.uniform_(0.5, 1.5)
            for values in (module.bias.data, module.running_mean):
                values.uniform_(-0.1, 0.1)
    return model


NETWORKS = {
    "timm resnet": lambda: timm.create_model("resnet18"),
    "norm with an activation": lambda: timm.create_model("mobilenetv3_small_050"),
    "torchvision resnet": torchvision.models.resnet18,
    "norms before convolutions": lambda: timm.models.DenseNet(growth_rate=16, block_config=(2, 2)),
    "torchvision densenet": lambda: torchvision.models.DenseNet(16, (2, 2), 32),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("time", [0, torch.inf], ids=["skipping zeros", "dense"])
def test_every_rewrite_holds_on_images_that_it_was_not_checked_on(name, time, monkeypatch):
    expected = sparse.relative_time

    def where_it_can_run(*call):
        return time if expected(*call) < torch.inf else torch.inf

    monkeypatch.setattr(sparse, "relative_time", where_it_can_run)
    torch.manual_seed(0)
    images = torch.rand(4, 3, 64, 64)
    original = frozen_copy(with_statistics(NETWORKS[name]()), images)
    fast = acceleration.accelerate(original, images[:1])
    assert fast.rewrites == ["folded batch norm", "channels last", "ReLU masks", "packed weights"]
    with fast.borrowed() as network, kernels_on_trial():
        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        # Only a DenseNet has norms that no convolution feeds.
        assert len(norms) == (6 if "DenseNet" in type(network.backbone).__name__ else 0)
        logits, gradient = behaviour(network, images[1:])
    true_logits, true_gradient = behaviour(original, images[1:])
    assert error(logits, true_logits) < 1e-4
    assert error(gradient, true_gradient) < 0.05


@needs_bfloat16
@pytest.mark.parametrize("name", ["resnet10t", "tf_mobilenetv3_small_075", "vit_tiny_patch16_224"])
def test_every_rewrite_holds_in_bfloat16(name):
    torch.manual_seed(0)
    images = torch.rand(2, 3, 64, 64)
    model = with_statistics(timm.create_model(name, **{"img_size": 64} if "vit" in name else {}))
    surrogate = Surrogate(model, images[:1], "auto")
    assert surrogate.fast().rewrites[-3:] == ["ReLU masks", "bfloat16", "packed weights"]
    found, expected = (
        behaviour(each, images[1:]) for each in (surrogate.fast(), surrogate.original)
    )
    assert error(found[0], expected[0]) < 0.05
    assert error(found[1], expected[1]) < 0.5


class Awkward(nn.Module):
    """Uses a convolution's output beside its norm's, and needs contiguous features."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.head = nn.Linear(4 * 6 * 6, 5)

    def forward(self, images):
        features = self.convolution(images)
        return self.head((features + self.norm(features).relu()).view(len(images), -1))


def test_a_rewrite_that_does_not_hold_is_skipped():
    torch.manual_seed(0)
    images = torch.rand(3, 3, 8, 8)
    original = frozen_copy(with_statistics(Awkward()), images)
    fast = acceleration.accelerate(original, images[:1])
    assert not {"folded batch norm", "channels last"} & set(fast.rewrites)
    with fast.borrowed() as network:
        torch.testing.assert_close(behaviour(network, images), behaviour(original, images))


class Purifying(nn.Module):
    """Takes a gradient of its own, through which the attack's gradient must go."""

    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Conv2d(3, 16, 1), nn.ReLU(), nn.Tanh())

    def forward(self, images):
        with torch.enable_grad():
            images = images if images.requires_grad else images.clone().requires_grad_()
            (slope,) = torch.autograd.grad(self.energy(images).sum(), images, create_graph=True)
        return (images - slope).mean((2, 3))


class Adapting(nn.Sequential):
    """Stays on each batch's own statistics."""

    def __init__(self):
        norm = nn.BatchNorm2d(3, momentum=1.0)
        super().__init__(norm, nn.Tanh(), nn.Flatten(), nn.Linear(3 * 32 * 32, 5))

    def train(self, mode=True):
        return super().train()


class Conditioned(nn.Module):
    """Each layer's bias depends on the images."""

    def __init__(self):
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(3, 16, 4, 4), nn.Linear(1024, 64)

    def forward(self, images):
        for layer in self.convolution, self.linear:
            bias = layer.bias * (1 + images.mean())
            inputs = images if layer is self.convolution else images.flatten(1)
            images = torch.func.functional_call(layer, {"bias": bias}, inputs)
        return images


@pytest.mark.parametrize("kind", [Purifying, Adapting, Conditioned])
def test_a_check_on_one_image_holds_for_a_batch(kind):
    torch.manual_seed(0)
    images = torch.rand(8, 3, 32, 32)
    original = frozen_copy(kind(), images)
    fast = acceleration.accelerate(original, images[:1])
    assert error(behaviour(fast, images)[1], behaviour(original, images)[1]) < 1e-4


class Padded(nn.Module):
    """Torch's encoder takes a path of its own when it has a mask and needs no gradient."""

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, images):
        mask = torch.zeros(len(images), 3, dtype=torch.bool)
        return self.encoder(images.flatten(2), src_key_padding_mask=mask).mean(1)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_copy_for_gradients_also_runs_without_them(monkeypatch):
    monkeypatch.setattr(acceleration, "fast_at_bfloat16", lambda _device: True)
    torch.manual_seed(0)
    images = torch.rand(2, 3, 4, 4)
    original = frozen_copy(Padded(), images)
    fast = acceleration.accelerate(original, images[:1], bfloat16=True)
    assert error(fast(images), original(images)) < 0.05


def test_bfloat16_keeps_the_logits_in_float32_and_the_gradients_direction(monkeypatch):
    monkeypatch.setattr(acceleration, "fast_at_bfloat16", lambda _device: True)
    torch.manual_seed(0)
    images = torch.rand(3, 3, 16, 16)
    layers = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(392, 5)
    original = frozen_copy(with_statistics(nn.Sequential(*layers)), images)
    fast = acceleration.accelerate(original, images[:1], bfloat16=True, head=["4"])
    with fast.borrowed() as network:
        logits, gradient = behaviour(network, images)
    assert "bfloat16" in fast.rewrites
    assert not torch.equal(logits, logits.bfloat16().float())
    assert 0 < error(gradient, behaviour(original, images)[1]) < 0.2


def test_bfloat16_spells_out_attention_in_the_copy_alone(monkeypatch):
    monkeypatch.setattr(acceleration, "fast_at_bfloat16", lambda _device: True)
    torch.manual_seed(0)
    images = torch.rand(2, 3, 32, 32)
    model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1)
    original = frozen_copy(model, images)
    fast = acceleration.accelerate(original, images[:1], bfloat16=True)
    with fast.borrowed() as network:
        assert not network.backbone.blocks[0].attn.fused_attn
        assert error(behaviour(network, images)[1], behaviour(original, images)[1]) < 0.05
    assert original.backbone.blocks[0].attn.fused_attn


@given(pairs(2, 40), pairs(2, 40))
def test_resizing_is_antialiased_bilinear(old, new):
    images = torch.rand(1, 3, *old, generator=torch.Generator().manual_seed(0))
    expected = nn.functional.interpolate(images, new, mode="bilinear", antialias=True)
    torch.testing.assert_close(resize(images, new), expected)


@pytest.mark.parametrize("new", [(224, 200), (340, 64), (20, 300)])
def test_the_fast_copy_resizes_large_images_alike(new):
    images = torch.rand(2, 3, 299, 250, generator=torch.Generator().manual_seed(0))
    plain = partial(nn.functional.interpolate, size=new, mode="bilinear", antialias=True)
    found = behaviour(partial(resize, size=new, directly=True), images)
    torch.testing.assert_close(found, behaviour(plain, images), rtol=0, atol=1e-4)


def test_only_library_code_is_replayed_from_a_graph():
    def resnet():
        return timm.create_model("resnet10t")

    transforms = torchvision.transforms.v2
    normalise = transforms.Normalize([0.5], [0.5])
    assert can_be_replayed(Network(nn.Sequential(transforms.Compose([normalise]), resnet())))
    for name in "vit_tiny_patch16_224", "convnext_atto", "mobilenetv3_small_050":
        assert can_be_replayed(Network(timm.create_model(name)))
    hooked = resnet()
    hooked.layer1.register_forward_hook(lambda _module, _inputs, output: output)
    own = type("Own", (nn.Identity,), {})()
    for part in hooked, own, transforms.Compose([lambda x: x]), transforms.Compose([own]):
        assert not can_be_replayed(Network(nn.Sequential(part)))


def test_one_switch_turns_our_own_kernels_off(monkeypatch):
    def never(*_arguments):
        raise AssertionError

    monkeypatch.setenv("SPILLOVER_KERNELS", "0")
    for kernel in ("sparse.SparseKernel", "winograd.WinogradKernel"):
        monkeypatch.setattr(f"spillover.models.kernels.{kernel}", never)
    fast = Surrogate(timm.create_model("resnet18"), torch.rand(1, 3, 64, 64), "float32").fast()
    assert not fast.skipped
    assert "ReLU masks" not in fast.rewrites
