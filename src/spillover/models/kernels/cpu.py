"""One convolution on a CPU."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from spillover.models.kernels import sparse, winograd
from spillover.models.kernels.direct import DirectKernel
from spillover.models.kernels.switch import own_kernels

# Reading a weight from memory takes as long as this many multiply-adds.
_FETCH_COST = 10
# And setting up a dense convolution, as long as this many on each thread.
_CALL_COST = 1_500_000

Call = tuple[torch.Size, int]
"""The inputs' shape, and the number of threads."""


class _Plan(NamedTuple):
    sparse_below: float
    """The density up to which skipping zeros is fastest."""
    tiled: bool
    """Whether Winograd's algorithm is fastest above that."""


class CpuKernel:
    """Each call takes the fastest way, and keeps the weights in that form."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        padding: Sequence[int],
        stride: Sequence[int],
        groups: int,
    ) -> None:
        self._weight, self._bias, self._padding, self._stride = weight, bias, padding, stride
        self._direct = DirectKernel(lambda: weight, bias, padding, stride, groups)
        self._groups = groups
        self._plans: dict[Call, _Plan] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        call = inputs.shape, torch.get_num_threads()
        if (plan := self._plans.get(call)) is None:
            plan = self._plans[call] = self._plan(*call)
        if plan.sparse_below and sparse.density(inputs) < plan.sparse_below:
            return self._sparse(inputs)
        return self._winograd(inputs) if plan.tiled else self._direct(inputs)

    def _plan(self, shape: torch.Size, threads: int) -> _Plan:
        if self._groups > 1 or not own_kernels():
            return _Plan(0, tiled=False)
        pixels = shape.numel() / shape[1] / math.prod(self._stride)
        fetching = _FETCH_COST / max(pixels, 1)
        direct, calling = 1 + fetching, _CALL_COST * threads / max(pixels * self._weight.numel(), 1)
        tiled = winograd.relative_time(self._weight, self._stride, shape, fetching, threads)

        def too_dense(percent: int) -> bool:
            skipping = sparse.relative_time(
                self._weight, self._stride, shape, percent / 100, fetching, threads
            )
            return skipping >= min(tiled, direct) + calling

        return _Plan(bisect_left(range(101), True, key=too_dense) / 100, tiled < direct)

    @cached_property
    def _sparse(self) -> sparse.SparseKernel:
        return sparse.SparseKernel(self._weight, self._bias, self._padding, self._stride)

    @cached_property
    def _winograd(self) -> winograd.WinogradKernel:
        return winograd.WinogradKernel(self._weight, self._bias, self._padding)
