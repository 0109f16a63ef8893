"""CPU convolutions whose weights are laid out for oneDNN once, not at every call.

The input gradient of a convolution is itself a convolution, so it gets packed weights too. For a
strided stem, that form is also several times faster than oneDNN's own backward pass, which
wastes its vector width on three channels.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.models.network import Network

Pair = tuple[int, int]
_STEM_CHANNELS = 4


def pack_convolutions(network: Network) -> None:
    for module in network.backbone.modules():
        if (
            type(module) is nn.Conv2d
            and module.groups == 1
            and module.dilation == (1, 1)
            and module.padding_mode == "zeros"
            and not isinstance(module.padding, str)
            and module.weight.dtype in (torch.float32, torch.bfloat16)
        ):
            module.__class__ = _PackedConv2d
            vars(module)["kernels"] = {}


class _Kernel:
    """Weights in the layout that oneDNN prefers for inputs like `example`."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, padding: Any, stride: Any, example: Tensor
    ) -> None:
        self._geometry = list(padding), list(stride), [1, 1], 1
        self._bias = bias
        self._weight = torch.ops.mkldnn._reorder_convolution_weight(
            weight.contiguous(memory_format=torch.channels_last), *self._geometry, example.shape
        )

    def __deepcopy__(self, _memo: Any) -> "_Kernel":
        return self

    def __call__(self, inputs: Tensor) -> Any:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise(
            inputs, self._weight, self._bias, *self._geometry, "none", [], ""
        )


class _PackedConv2d(nn.Conv2d):
    kernels: dict[str, _Kernel]
    padding: Pair

    def forward(self, input: Tensor) -> Any:
        return _Convolution.apply(input.to(self.weight.dtype), self)

    def convolve(self, inputs: Tensor) -> Any:
        if "forward" not in self.kernels:
            self.kernels["forward"] = _Kernel(
                self.weight, self.bias, self.padding, self.stride, inputs
            )
        return self.kernels["forward"](inputs)

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Any:
        margins = [side - 1 - pad for side, pad in zip(self.kernel_size, self.padding, strict=True)]
        if self.stride == (1, 1) and min(margins) >= 0:
            if "backward" not in self.kernels:
                mirrored = self.weight.transpose(0, 1).flip(2, 3)
                self.kernels["backward"] = _Kernel(mirrored, None, margins, (1, 1), gradient)
            return self.kernels["backward"](gradient)
        if self.in_channels <= _STEM_CHANNELS and self.stride[0] == self.stride[1]:
            return self._stem_gradient(gradient, shape)
        # Only the input's shape and layout are read.
        like = torch.empty(shape, dtype=gradient.dtype, memory_format=torch.channels_last)
        geometry = self.stride, self.padding, (1, 1), False, (0, 0), 1
        wanted = True, False, False
        return torch.ops.aten.convolution_backward(
            gradient, like, self.weight, None, *geometry, wanted
        )[0]

    def _stem_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        """One dense convolution gives the stride² interleaved grids of input pixels as channels."""
        stride = self.stride[0]
        if "backward" not in self.kernels:
            height, width = self.kernel_size
            padded = F.pad(self.weight, (0, -width % stride, 0, -height % stride))
            grids = F.pixel_unshuffle(padded, stride).transpose(0, 1).flip(2, 3)
            margins = [side - 1 for side in grids.shape[2:]]
            self.kernels["backward"] = _Kernel(grids, None, margins, (1, 1), gradient)
        full = F.pixel_shuffle(self.kernels["backward"](gradient), stride)
        top, left = self.padding
        bottom, right = shape[2] + top - full.shape[2], shape[3] + left - full.shape[3]
        return F.pad(full, (-left, right, -top, bottom))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: _PackedConv2d) -> Any:
        ctx.layer, ctx.shape = layer, inputs.shape
        return layer.convolve(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.layer.input_gradient(gradient, ctx.shape), None
