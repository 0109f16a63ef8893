"""The GPU's kernels against torch's own operations. Without a GPU, Triton interprets them."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from attacks.test_catalogue import Waits
from attacks.tiny import assert_same, first_gradient, seeded
from spillover.models.fast import accelerate, fusing
from spillover.models.fast.accelerate import FastNetwork
from spillover.models.fast.folding import fold_batch_norms
from spillover.models.fast.graphs import can_be_replayed
from spillover.models.fast.layout import use_channels_last
from spillover.models.fast.windows import slide_windows
from spillover.models.kernels import maps
from spillover.models.network import Network, frozen_copy
from spillover.models.runtime.devices import choose_device, own_modes
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate
from spillover.support.process import generators

pytest.importorskip("triton")
DEVICE = choose_device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def exact():
    torch.manual_seed(0)
    with own_modes(DEVICE):
        yield


def random_maps(*shape):
    values = 4 * torch.randn(shape, device=DEVICE)
    return values.contiguous(memory_format=torch.channels_last).requires_grad_()


def assert_same_function(ours, theirs, *inputs):
    found, expected = ours(*inputs), theirs(*inputs)
    slopes = torch.randn_like(expected)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(each, inputs, slopes) for each in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["relu", "relu6", "silu", "hardswish"])
def test_a_norm_and_an_activation_behind_a_concatenation(name):
    scale, bias = torch.randn(2, 24, device=DEVICE)
    assert_same_function(
        lambda x, y: torch.cat([y, maps.finish(x, scale, bias, None, name)[0]], 1),
        lambda x, y: torch.cat(
            [y, getattr(F, name)(x * scale[:, None, None] + bias[:, None, None])], 1
        ),
        random_maps(2, 24, 7, 9),
        random_maps(2, 8, 7, 9),
    )


def test_a_residual_sum_whose_result_is_used_twice():
    bias = torch.randn(16, device=DEVICE)
    assert_same_function(
        lambda x, y: torch.mul(*maps.finish(x, None, bias, y, "relu")),
        lambda x, y: F.relu(x + y + bias[:, None, None]).square(),
        random_maps(3, 16, 5, 1),
        random_maps(3, 16, 5, 1),
    )


def test_nan_comes_through():
    values = torch.full((1, 8, 3, 3), torch.nan, device=DEVICE)
    assert maps.finish(values, None, torch.ones(8, device=DEVICE), None, "relu")[0].isnan().all()
    assert maps.slide(values, maps.Window(3, 2, 1)).isnan().all()


@pytest.mark.parametrize("geometry", [(3, 2, 1), (3, 2, 0), (2, 2, 0), (3, 1, 1), (5, 2, 2)])
@pytest.mark.parametrize(
    "build",
    [
        nn.MaxPool2d,
        nn.AvgPool2d,
        lambda *geometry: nn.AvgPool2d(*geometry, count_include_pad=False),
    ],
)
def test_windows(build, geometry):
    layer = build(*geometry).to(DEVICE).requires_grad_(False)
    slide_windows(network := Network(copy.deepcopy(layer)))
    assert type(network.backbone) is not type(layer)
    # After a ReLU, many maxima are tied. Torch's CPU kernels are the plainest reference.
    assert_same_function(
        lambda x: network.backbone(x.relu()),
        lambda x: layer.cpu()(x.relu().cpu()).to(DEVICE),
        random_maps(2, 16, 8, 7),
    )


class Reusing(nn.Module):
    """Reads the layer's output after the activation, and changes the activation's in place."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Conv2d(c, 8, 3, padding=1) for c in (3, 8, 8))

    def forward(self, images):
        x = F.silu(before := self.first(images)) + before
        x = F.relu(self.second(x)).clone().mul_(2)
        y = self.third(x)
        y += x
        return F.hardtanh(y, 0, 6).mean((2, 3))


def timm_resnet():
    return timm.models.ResNet(
        timm.models.resnet.Bottleneck,
        (2, 1, 1, 1),
        5,
        channels=(8, 8, 8, 8),
        zero_init_last=False,
    )


def fused_and_plain(build):
    images = torch.rand(2, 3, 16, 16, device=DEVICE)
    plain = frozen_copy(seeded(build), images[:1])
    fused = copy.deepcopy(plain)
    if "Dense" not in type(plain.backbone).__name__:
        # On a CPU, this would also replace the norms that it cannot fold.
        fold_batch_norms(fused, images[:1], ())
    use_channels_last(fused)
    fusing.fuse_activations(fused, images[:1])
    slide_windows(fused)
    return fused, plain, images.requires_grad_()


@pytest.mark.parametrize(
    ("build", "deferred"),
    [
        (timm_resnet, 20),
        (lambda: torchvision.models.DenseNet(8, (2, 1), 16, 1, num_classes=5), 9),
        (lambda: timm.models.DenseNet(8, (2,), 5, bn_size=1), 6),
        (lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU6(), nn.Flatten()), 1),
        (Reusing, 2),
    ],
)
def test_networks_keep_their_logits_and_gradients(build, deferred):
    fused, plain, images = fused_and_plain(build)
    assert sum(hasattr(layer, "shift") for layer in fused.modules()) == deferred
    assert_same_function(fused, plain, images)


@pytest.mark.parametrize(
    "site",
    [
        Site("layer1.0.bn1"),
        Site("layer1.0.bn3"),
        Site("layer1.0.downsample"),
        Site("layer1.0"),
        Site("layer1.1.conv1", at="input"),
        Site("layer1.1.act3", at="instead"),
    ],
)
def test_taps_see_and_change_finished_features(site):
    def tapped(network):
        def edit(features):
            assert type(features) is torch.Tensor
            return features.sin()

        return lambda images: FastNetwork(network, [], {})(images, [(site, edit)])

    fused, plain, images = fused_and_plain(timm_resnet)
    assert_same_function(tapped(fused), tapped(plain), images)


@pytest.mark.parametrize(
    "attack",
    [
        "mi-fgsm",
        "sgm",
        "linbp:start=layer1.1",
        "bpa:start=layer1.1",
        "fia:points=1",
        "ft:site=layer1,m=2",
    ],
)
def test_attacks_find_the_same_gradient(attack, monkeypatch):
    def fuse(network):
        fusing.fuse_activations(network, images[:1])
        slide_windows(network)

    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    model, images = seeded(timm_resnet).float(), torch.rand(2, 3, 16, 16)
    given = model, images, torch.arange(2), attack
    expected = first_gradient(*given, precision="float32", device="cpu")
    if DEVICE.type == "cpu":
        monkeypatch.setattr(accelerate, "mask_rectifiers", fuse)
        monkeypatch.setattr(accelerate, "pack_weights", lambda _network: None)
    used = Surrogate(model, images[:1].to(DEVICE), "float32").fast()
    assert not used.skipped
    assert any(hasattr(layer, "shift") for layer in used._network.modules())
    found = first_gradient(copy.deepcopy(model), *given[1:], precision="float32", device=DEVICE)
    assert_same(found.cpu(), expected, 1e-3)


def test_it_works_under_the_modes_that_watch_a_pass():
    fused, plain, images = fused_and_plain(timm_resnet)
    with Waits(), generators.seeded(0):
        assert_same_function(fused, plain, images)
    assert can_be_replayed(fused)


def test_the_kernels_compile_for_a_gpu(monkeypatch):
    """The compiler refuses much that the interpreter lets through."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    program = Path(__file__).with_name("compile_kernels.py")
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"finish", "finish_backward", "slide"}
