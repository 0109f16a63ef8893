"""One convolution on a GPU."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def is_pointwise(weight: Tensor, bias: Tensor | None, padding: Any, stride: Any) -> bool:
    """Whether it is 1×1 with a bias. cuDNN adds that in a pass which outlasts the convolution."""
    return bias is not None and (*weight.shape[2:], *stride, *padding) == (1, 1, 1, 1, 0, 0)


class GpuKernel:
    """A matrix product where that can add the bias on the way, and otherwise cuDNN."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, padding: Sequence[int], stride: Sequence[int]
    ) -> None:
        self._weight = weight.contiguous(memory_format=torch.channels_last)
        self._bias, self._padding, self._stride = bias, list(padding), list(stride)
        self._pointwise = is_pointwise(weight, bias, padding, stride)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._bias is None or not self._pointwise:
            return F.conv2d(inputs, self._weight, self._bias, self._stride, self._padding)
        shape = len(inputs), len(self._bias), *inputs.shape[2:]
        output = torch.empty(
            shape, dtype=inputs.dtype, device=inputs.device, memory_format=torch.channels_last
        )
        rows, results = (maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in (inputs, output))
        torch.addmm(self._bias, rows, self._weight.flatten(1).T, out=results)
        return output
