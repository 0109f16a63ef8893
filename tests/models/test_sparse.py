"""Convolutions that skip zeros, against torch's own in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from drawing import pairs
from spillover.models.kernels import sparse
from spillover.models.kernels.cpu import CpuKernel
from spillover.models.kernels.simd import compiles_with

needs_bfloat16 = pytest.mark.skipif(
    not compiles_with("avx512bf16", "avx512vbmi2"), reason="needs a CPU with bfloat16 instructions"
)
each_type = pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=needs_bfloat16)], ids=str
)


def sparse_maps(shape, density, dtype):
    """Half of the zeros are negative."""
    maps = torch.randn(shape) * (torch.rand(shape) < density)
    return maps.to(dtype, memory_format=torch.channels_last)


@each_type
@given(
    lines=st.sampled_from([1, 3, 4, 9]),
    outputs=st.sampled_from([3, 48, 70, 96, 128, 200]),
    kernel=pairs(1, 4),
    stride=pairs(1, 3),
    padding=pairs(0, 3),
    size=pairs(4, 18),
    density=st.sampled_from([0, 0.1, 0.97, 1]),
    biased=st.booleans(),
)
def test_any_geometry(dtype, lines, outputs, kernel, stride, padding, size, density, biased):
    torch.manual_seed(0)
    channels = lines * 64 // dtype.itemsize
    weight = torch.randn(outputs, channels, *kernel).div(channels).to(dtype)
    bias = torch.randn(outputs).to(dtype) * biased
    maps = sparse_maps((3, channels, *size), density, dtype)
    found = sparse.SparseKernel(weight, bias if biased else None, padding, stride)(maps)
    expected = F.conv2d(maps.double(), weight.double(), bias.double(), stride, padding)
    # The sums are in float32, and are rounded once.
    rounding = torch.finfo(dtype).eps / 2
    torch.testing.assert_close(found.double(), expected, rtol=rounding, atol=1e-5)
    assert found.dtype == dtype


@each_type
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_reaches_its_own_pixel_alone(dtype, value):
    maps = sparse_maps((1, 32, 2, 2), 0, dtype)
    maps[0, 5, 1, 0] = value
    found = sparse.SparseKernel(torch.ones(4, 32, 1, 1, dtype=dtype), None, (0, 0), (1, 1))(maps)
    torch.testing.assert_close(found, maps[:, 5:6].expand(1, 4, 2, 2), equal_nan=True)


@each_type
@pytest.mark.parametrize("channels", [8, 16, 40, 48, 80, 160])
def test_the_choice_of_kernel_holds_for_any_number_of_channels(dtype, channels):
    torch.manual_seed(0)
    weight = torch.randn(128, channels, 1, 1).to(dtype)
    maps = sparse_maps((2, channels, 5, 5), 0.05, dtype)
    found = CpuKernel(weight, None, (0, 0), (1, 1), 1)(maps)
    torch.testing.assert_close(found, F.conv2d(maps.double(), weight.double()).to(dtype))
