"""Torch's private oneDNN operators: absent, switched off, or changed."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from spillover.models.fast.accelerate import accelerate
from spillover.models.kernels.direct import separable
from spillover.models.network import frozen_copy
from spillover.models.training.convolutions import speed_up_training


def refuse(*_arguments):
    raise RuntimeError("key=secret")


def operators(function):
    """Stands for `torch.ops.mkldnn`, with `function` in the place of each operator."""
    operator = SimpleNamespace(default=function)
    return SimpleNamespace(_linear_pointwise=operator, _convolution_pointwise=operator)


@pytest.fixture(params=["not built", "off", "removed", "raising", "wrong"])
def fault(request, monkeypatch, direct_products):
    def never(*_arguments):
        pytest.fail("oneDNN was called")

    def wrong(inputs, weight, *_rest):
        return inputs.new_zeros(*inputs.shape[:-1], len(weight))

    namespaces = {
        "removed": SimpleNamespace(),
        "raising": operators(refuse),
        "wrong": operators(wrong),
    }
    monkeypatch.setattr(torch.ops, "mkldnn", namespaces.get(request.param, operators(never)))
    if request.param == "not built":
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    if request.param == "off":
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    torch.manual_seed(0)
    return request.param


def test_blurs_and_spectra_are_still_right(fault):
    images, rows, columns = torch.rand(1, 3, 224, 224), torch.rand(224, 224), torch.rand(224, 224)
    torch.testing.assert_close(
        separable(images, rows, columns), rows @ images @ columns.T, rtol=1e-5, atol=0
    )


def test_training_is_still_right(fault):
    layer, maps = nn.Conv2d(128, 128, 3, padding=1), torch.rand(8, 128, 32, 32)
    expected = layer(maps)
    speed_up_training(layer)
    torch.testing.assert_close(layer(maps), expected)


def test_a_rewrite_that_raises_is_named_without_the_errors_text(fault):
    images = torch.rand(2, 3, 8, 8)
    original = frozen_copy(nn.Sequential(nn.Conv2d(3, 4, 7, 2), nn.Flatten()), images)
    fast = accelerate(original, images[:1])
    torch.testing.assert_close(fast(images), original(images))
    said = "float32, folded batch norm, channels last, ReLU masks"
    if fault not in ("not built", "off"):
        said += "; skipped: packed weights (raised AttributeError)"
    assert str(fast) == said
