"""Sampling where `grid_sample` has no backward pass, as on MPS in torch 2.9."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from attacks.tiny import assert_same, batch, derivative
from spillover.support.geometry import sample, sample_by_lookups
from spillover.support.randomness import Draws

MODES = pytest.mark.parametrize("mode", ["bilinear", "nearest"])


@MODES
@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 9))
def test_lookups_give_the_values_and_gradients_of_grid_sample(mode, seed, height, width):
    images, draws = batch(2, (height, width), seed)[0], Draws.for_images(seed, range(2))
    ys, xs = (draws.uniform(12, 13, low=-3, high=side + 2).double() for side in (height, width))
    weights = draws.normal(3, 12, 13)
    ways = [lambda x: sample_by_lookups(x, ys, xs, mode), lambda x: sample(x, ys, xs, mode=mode)]
    torch.testing.assert_close(*(way(images) for way in ways))
    torch.testing.assert_close(*(derivative(lambda x, f=f: f(x) * weights, images) for f in ways))


def test_lookups_at_whole_places_give_the_image():
    images, _ = batch(2, (5, 4))
    ys, xs = torch.meshgrid(torch.arange(5.0), torch.arange(4.0), indexing="ij")
    assert_same(sample_by_lookups(images, ys[None], xs[None], "bilinear"), images)


@MODES
def test_other_devices_never_call_grid_sample(mode):
    names = []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            names.append(func.__name__)
            return func(*args, **(kwargs or {}))

    images, places = torch.empty(2, 3, 5, 4, device="meta"), torch.empty(2, 5, 4, device="meta")
    with Noting():
        assert derivative(lambda x: sample(x, places, places, 0.5, mode), images).is_meta
    assert "gather.default" in names
    assert not any("grid_sampler" in name for name in names)
