"""ReLUs that remember one bit for each value, on a CPU.

Torch keeps a ReLU's whole output for the backward pass. Without that, a pass reuses a few buffers
that stay in the cache. Torch also takes each bfloat16 value to float32 and back, where these
kernels only look at its bits.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.models.fast.elementwise import layout_for_kernel
from spillover.models.kernels.simd import RUN, copy_marked, rectified_marks
from spillover.models.network import Network
from spillover.support.process.compiling import compiled

_BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}

_compiled = compiled()


def mask_rectifiers(network: Network) -> None:
    for module in network.backbone.modules():
        if type(module) is nn.ReLU:
            module.__class__ = _MaskedReLU


class _MaskedReLU(nn.ReLU):
    def forward(self, input: Tensor) -> Any:
        fits = input.dtype in _BITS and not input.shape[1:].numel() % RUN
        if fits and (layout := layout_for_kernel(input)):
            return _Rectify.apply(input, layout, self.inplace)
        return super().forward(input)


class _Rectify(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layout: torch.memory_format, in_place: bool) -> Tensor:
        if in_place:
            ctx.mark_dirty(inputs)
        output = inputs if in_place else torch.empty_like(inputs)
        ctx.layout, ctx.marks = layout, np.empty(inputs.numel() // RUN, np.uint16)
        _rectify(_bits(inputs), ctx.marks, _bits(output))
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        # A new tensor, since a sum hands one gradient to both of its terms.
        result = torch.empty_like(gradient, memory_format=ctx.layout)
        _keep(_bits(gradient.contiguous(memory_format=ctx.layout)), ctx.marks, _bits(result))
        return result, None, None


def _bits(values: Tensor) -> NDArray[Any]:
    """Each value as an integer, in the same memory and in its order."""
    return values.view(_BITS[values.dtype]).numpy().ravel("K")


@_compiled
def _rectify(values: Any, marks: Any, result: Any) -> None:
    for run in range(len(marks)):
        marks[run] = passing = rectified_marks(values, run * RUN)
        copy_marked(result, values, run * RUN, passing)


@_compiled
def _keep(values: Any, marks: Any, result: Any) -> None:
    for run in range(len(marks)):
        copy_marked(result, values, run * RUN, marks[run])
