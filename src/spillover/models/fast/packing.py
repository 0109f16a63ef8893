"""Layers that call their kernel directly, with weights laid out once and not at every call.

The input gradient of a convolution is itself a convolution, so it gets packed weights too. For a
strided stem, that form is also several times faster than oneDNN's or cuDNN's own backward
pass, which wastes its vector width on three channels. For a strided depthwise convolution in
bfloat16, oneDNN's has no vector code at all.
"""

from collections.abc import Callable
from typing import Any, Self, TypeGuard

import numpy as np
import torch
import torch.nn.functional as F
from timm.layers import Conv2dSame, pad_same
from torch import Tensor, nn

from spillover.models.kernels.cpu import CpuKernel
from spillover.models.kernels.direct import is_worth_calling_directly, linear
from spillover.models.kernels.gpu import GpuKernel, is_pointwise
from spillover.models.network import Network

Pair = tuple[int, int]
_STEM_CHANNELS = 4


def pack_weights(network: Network) -> None:
    for module in network.backbone.modules():
        if type(module) is nn.Linear and is_worth_calling_directly(module.weight):
            module.__class__ = _DirectLinear
        if type(module) is nn.Conv2d:
            _spell_out_padding(module)
        for kind, packed in (nn.Conv2d, _PackedConv2d), (Conv2dSame, _PackedConv2dSame):
            if is_plain(module, kind) and _gains(module):
                module.__class__ = packed
                vars(module)["kernels"] = _Kernels()


def _spell_out_padding(layer: nn.Conv2d) -> None:
    """`"same"` and `"valid"` become numbers, where both ends of a side get the same."""
    left, right, top, bottom = layer._reversed_padding_repeated_twice
    if isinstance(layer.padding, str) and (left, top) == (right, bottom):
        layer.padding = top, left


def is_plain(module: nn.Module, kind: type[nn.Conv2d] = nn.Conv2d) -> TypeGuard[nn.Conv2d]:
    return (
        type(module) is kind
        and module.dilation == (1, 1)
        and module.padding_mode == "zeros"
        and not isinstance(module.padding, str)
        and module.weight.dtype in (torch.float32, torch.bfloat16)
    )


def _is_stem(layer: nn.Conv2d) -> bool:
    return layer.in_channels <= _STEM_CHANNELS and layer.groups == 1


def _gains(layer: nn.Conv2d) -> bool:
    strided = layer.stride != (1, 1)
    if layer.weight.is_cpu:
        depthwise = layer.groups == layer.in_channels
        return layer.groups == 1 or (strided and depthwise and layer.weight.dtype == torch.bfloat16)
    pointwise = is_pointwise(layer.weight, layer.bias, layer.padding, layer.stride)
    plain = type(layer) is nn.Conv2d and layer.groups == 1 and layer.weight.dtype == torch.bfloat16
    return plain and (pointwise or (strided and _is_stem(layer)))


def covers(layer: nn.Conv2d, inputs: Tensor) -> bool:
    """Whether it is a linear layer in all but name. VGG's is too large to repay packing."""
    return (inputs.shape[2:], layer.padding, layer.groups) == (layer.kernel_size, (0, 0), 1)


def as_linear(layer: nn.Conv2d, inputs: Tensor) -> Tensor:
    rows, weight = (each.permute(0, 2, 3, 1).flatten(1) for each in (inputs, layer.weight))
    return linear(rows, weight, layer.bias)[:, :, None, None]


def mirrored(weight: Tensor, groups: int = 1) -> Tensor:
    """The weights of the convolution that gives a stride-1 convolution's input gradient."""
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(1, 2).flatten(0, 1).flip(2, 3)


class _Kernels(dict[str, Callable[[Tensor], Tensor]]):
    """Shared by all copies of a layer."""

    def __deepcopy__(self, _memo: Any) -> Self:
        return self


def _kernel(
    weight: Tensor, bias: Tensor | None, padding: Any, stride: Any, groups: int = 1
) -> Callable[[Tensor], Tensor]:
    if weight.is_cpu:
        return CpuKernel(weight, bias, padding, stride, groups)
    assert groups == 1
    return GpuKernel(weight, bias, padding, stride)


class _DirectLinear(nn.Linear):
    def forward(self, input: Tensor) -> Any:
        return linear(input, self.weight, self.bias)


class _PackedConv2d(nn.Conv2d):
    kernels: _Kernels
    padding: Pair

    def forward(self, input: Tensor) -> Any:
        if not all(isinstance(each, nn.Parameter | None) for each in (self.weight, self.bias)):
            # They were swapped in for this call, as a hypernetwork does.
            return super().forward(input)
        input = input.to(self.weight.dtype)
        return as_linear(self, input) if covers(self, input) else _Convolution.apply(input, self)

    def convolve(self, inputs: Tensor) -> Any:
        if "forward" not in self.kernels:
            geometry = self.padding, self.stride, self.groups
            self.kernels["forward"] = _kernel(self.weight, self.bias, *geometry)
        return self.kernels["forward"](inputs)

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Any:
        margins = [side - 1 - pad for side, pad in zip(self.kernel_size, self.padding, strict=True)]
        if self.stride == (1, 1) and min(margins) >= 0:
            if "backward" not in self.kernels:
                self.kernels["backward"] = _kernel(mirrored(self.weight), None, margins, (1, 1))
            return self.kernels["backward"](gradient)
        down, across = self.stride
        many_phases = self.groups == 1 and down > 2
        if (_is_stem(self) or many_phases) and down == across <= min(self.kernel_size):
            return self._gradient_by_squares(gradient, shape)
        return self._gradient_by_phases(gradient, shape)

    def _gradient_by_phases(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        """Pixels that lie a stride apart meet the same taps, so one convolution serves them."""
        result = gradient.new_zeros(shape[0], *shape[2:], shape[1]).permute(0, 3, 1, 2)
        down, across = self.stride
        for y, x in np.ndindex(*map(min, self.stride, self.kernel_size)):
            if (name := f"backward {y} {x}") not in self.kernels:
                taps = mirrored(self.weight[:, :, y::down, x::across], self.groups)
                margins = [side - 1 for side in taps.shape[2:]]
                self.kernels[name] = _kernel(taps, None, margins, (1, 1), self.groups)
            share = self.kernels[name](gradient)
            (rows, own_rows), (columns, own_columns) = map(
                _places, (y, x), self.padding, self.stride, shape[2:], share.shape[2:]
            )
            result[:, :, rows, columns] = share[:, :, own_rows, own_columns]
        return result

    def _gradient_by_squares(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        """One convolution gives each square of input pixels as its channels.

        A square spans one stride, or two where that would be too few channels to fill a vector.
        """
        stride = self.stride[0]
        span = 2 if stride == 2 else 1
        if "backward" not in self.kernels:
            height, width = self.kernel_size
            padded = F.pad(self.weight, (0, -width % stride, 0, -height % stride))
            grids = mirrored(F.pixel_unshuffle(padded, stride))
            shifts = [(x, span - 1 - x, y, span - 1 - y) for y, x in np.ndindex(span, span)]
            squares = torch.stack([F.pad(grids, shift) for shift in shifts])
            # To pixel_shuffle's order: channel, then down and across, each as stride and pixel.
            squares = squares.view(span, span, -1, stride, stride, *squares.shape[2:])
            squares = squares.permute(2, 0, 3, 1, 4, 5, 6, 7).flatten(0, 4)
            margins = [side - 1 for side in squares.shape[2:]]
            self.kernels["backward"] = _kernel(squares, None, margins, (span, span))
        full = F.pixel_shuffle(self.kernels["backward"](gradient), span * stride)
        top, left = (padding + (span - 1) * stride for padding in self.padding)
        bottom, right = shape[2] + top - full.shape[2], shape[3] + left - full.shape[3]
        return F.pad(full, (-left, right, -top, bottom))


class _PackedConv2dSame(_PackedConv2d):
    """timm's layer for networks from TensorFlow, whose padding depends on the input's size."""

    def forward(self, input: Tensor) -> Any:
        return super().forward(pad_same(input, list(self.kernel_size), list(self.stride)))


def _places(phase: int, padding: int, stride: int, side: int, count: int) -> tuple[slice, slice]:
    """Of `count` pixels from `phase` on in a padded side: those inside it, and which they are."""
    skipped = max(-((phase - padding) // stride), 0)
    inside = range(phase - padding + skipped * stride, side, stride)[: max(count - skipped, 0)]
    return slice(inside.start, inside.stop, stride), slice(skipped, skipped + len(inside))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: _PackedConv2d) -> Any:
        ctx.layer, ctx.shape = layer, inputs.shape
        return layer.convolve(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.layer.input_gradient(gradient, ctx.shape), None
