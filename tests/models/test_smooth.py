"""SiLUs and GELUs that keep their slopes give what torch gives in float64."""

import pytest
import timm.layers.activations as timms
import torch
from torch import nn
from transformers import activations

from spillover.models.fast.elementwise import kernels_on_trial
from spillover.models.fast.smooth import has_smooth_activations, keep_slopes
from spillover.models.network import Network

KINDS = {
    "SiLU": nn.SiLU,
    "SiLU in place": lambda: nn.SiLU(inplace=True),
    "GELU": nn.GELU,
    "timm's Swish": timms.Swish,
    "timm's GELU": lambda: timms.GELU(inplace=True),
    "transformers' SiLU": activations.SiLUActivation,
    "transformers' GELU": activations.GELUActivation,
}


@pytest.fixture(autouse=True)
def at_any_size():
    with kernels_on_trial():
        yield


def kept(make):
    network = Network(layer := make())
    assert has_smooth_activations(network)
    keep_slopes(network)
    return layer


def behaviour(layer, values, slopes):
    inputs = values.requires_grad_().clone()
    output = layer(inputs)
    return inputs, output, torch.autograd.grad(output, values, slopes)[0]


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_values_and_gradients(make, layout):
    torch.manual_seed(0)
    sizes = 10 ** torch.empty(3, 5, 41, 37).uniform_(-6, 3)
    values = (sizes * torch.randn_like(sizes)).contiguous(memory_format=layout)
    slopes = torch.randn(values.shape)
    found = behaviour(kept(make), values.clone(), slopes)
    expected = behaviour(make(), values.double(), slopes.double())
    assert "Gate" in found[1].grad_fn.name()
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=2e-6, check_dtype=False)


@pytest.mark.parametrize("make", [nn.SiLU, nn.GELU])
def test_extreme_values(make):
    values = torch.tensor([[torch.nan, 3e38, -3e38, -95.0, -13.0, 0.0]])
    _, output, gradient = behaviour(kept(make), values, torch.ones_like(values))
    assert output[0, 0].isnan()
    assert gradient[0, 0].isnan()
    assert output[0, 1:4].tolist() == [values[0, 1].item(), 0, 0]
    assert gradient[0, [1, 2, 3, 5]].tolist() == pytest.approx([1, 0, 0, 0.5], abs=2e-7)
    assert not ((output != 0) & (output.abs() < torch.finfo().tiny)).any()


@pytest.mark.parametrize("change", [torch.Tensor.double, torch.Tensor.bfloat16, torch.Tensor.t])
def test_other_types_and_layouts_take_the_plain_way(change):
    values = change(torch.randn(8, 9))
    found, expected = (behaviour(each, values, values) for each in (kept(nn.GELU), nn.GELU()))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_other_activations_are_left_alone():
    class Doubled(nn.SiLU):
        def forward(self, input):
            return 2 * super().forward(input)

    assert not has_smooth_activations(Network(nn.Sequential(Doubled(), nn.GELU("tanh"))))
