"""Draws are SplitMix64's, from the compiled loop of a CPU and from a GPU's tensor operations."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from spillover.support import randomness


def splitmix64(state, count):
    for _ in range(count):
        word = state = (state + 0x9E3779B97F4A7C15) % 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        yield word ^ word >> 31


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=3), st.integers(0, 40))
def test_each_stream_follows_splitmix64_from_call_to_call(keys, earlier):
    expected = torch.tensor([[word % 2**23 for word in splitmix64(key, 70)] for key in keys])
    draws = randomness.Draws(torch.tensor(keys))
    found = torch.cat([draws.uniform(earlier), draws.uniform(70 - earlier)], 1)
    assert torch.equal(found.double(), (expected.double() + 0.5) / 2**23)
    assert torch.equal(randomness._bits(torch.tensor(keys)[:, None], torch.arange(1, 71)), expected)
