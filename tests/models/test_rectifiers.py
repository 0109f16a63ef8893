"""A ReLU that keeps a bit for each value gives what torch's gives, forward and backward."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from spillover.models.fast import rectifiers
from spillover.models.fast.elementwise import kernels_on_trial
from spillover.models.network import Network

SPECIAL = [0.0, -0.0, torch.inf, -torch.inf, torch.nan, -torch.nan, 1e-38, -1e-38, 3e38, -3e38]
LAYOUTS = {
    "plain": lambda values: values.contiguous(),
    "channels last": lambda values: values.contiguous(memory_format=torch.channels_last),
    "transposed": lambda values: values.mT.contiguous().mT,
    "with gaps": lambda values: torch.cat([values, values], 1)[:, values.shape[1] :],
}


@pytest.fixture(autouse=True, scope="module")
def at_any_size():
    with kernels_on_trial():
        yield


def masked(inplace):
    rectifiers.mask_rectifiers(Network(relu := nn.ReLU(inplace)))
    return relu


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("inplace", [False, True])
@given(
    st.lists(st.sampled_from([1, 3, 4, 16]), min_size=4, max_size=4),
    *[st.sampled_from(list(LAYOUTS))] * 2,
)
def test_values_and_gradients_in_any_layout(dtype, inplace, shape, layout, gradients_layout):
    torch.manual_seed(0)
    special = torch.tensor(SPECIAL)[torch.randint(len(SPECIAL), shape)]
    values = torch.randn(shape).where(torch.rand(shape) < 0.5, special).to(dtype).requires_grad_()
    slopes = LAYOUTS[gradients_layout](torch.randn(shape).to(dtype))
    given_slopes = slopes.clone()

    def behaviour(relu):
        inputs = LAYOUTS[layout](values.clone())
        output = relu(inputs)
        return inputs, output, torch.autograd.grad(output, values, slopes)[0]

    found, expected = behaviour(masked(inplace)), behaviour(nn.ReLU(inplace))
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(slopes, given_slopes)


def test_every_bfloat16_number():
    values = torch.arange(-(2**15), 2**15).short()[None].view(torch.bfloat16).requires_grad_()
    output = masked(False)(values)
    (gradient,) = torch.autograd.grad(output, values, torch.ones_like(output))
    assert torch.equal(gradient != 0, ~(values.double() <= 0))
    assert torch.equal(output.isnan(), values.isnan())


def test_the_output_is_not_kept():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        masked(False)(torch.randn(1, 32, requires_grad=True))
        assert not saved
        nn.ReLU()(torch.randn(1, 32, requires_grad=True))
        assert saved
