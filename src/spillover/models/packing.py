"""Convolutions whose weights are laid out for their kernel once, not at every call.

The input gradient of a convolution is itself a convolution, so it gets packed weights too. For a
strided stem, that form is also several times faster than oneDNN's or cuDNN's own backward
pass, which wastes its vector width on three channels.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, TypeGuard

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.models import sparse, winograd
from spillover.models.gpu_kernel import GpuKernel, is_pointwise
from spillover.models.network import Network

Pair = tuple[int, int]
_STEM_CHANNELS = 4
# Reading a weight from memory takes as long as this many multiply-adds.
_FETCH_COST = 10


def pack_convolutions(network: Network) -> None:
    for module in network.backbone.modules():
        if is_plain(module) and (module.weight.is_cpu or _gains_on_a_gpu(module)):
            module.__class__ = _PackedConv2d
            vars(module)["kernels"] = _Kernels()


def is_plain(module: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(module) is nn.Conv2d
        and module.groups == 1
        and module.dilation == (1, 1)
        and module.padding_mode == "zeros"
        and not isinstance(module.padding, str)
        and module.weight.dtype in (torch.float32, torch.bfloat16)
    )


def _gains_on_a_gpu(layer: nn.Conv2d) -> bool:
    stem = layer.in_channels <= _STEM_CHANNELS and layer.stride != (1, 1)
    pointwise = is_pointwise(layer.weight, layer.bias, layer.padding, layer.stride)
    return layer.weight.dtype == torch.bfloat16 and (stem or pointwise)


def covers(layer: nn.Conv2d, inputs: Tensor) -> bool:
    """Whether it is a linear layer in all but name. VGG's is too large to repay packing."""
    return inputs.shape[2:] == layer.kernel_size and layer.padding == (0, 0)


def as_linear(layer: nn.Conv2d, inputs: Tensor) -> Tensor:
    rows, weight = (each.permute(0, 2, 3, 1).flatten(1) for each in (inputs, layer.weight))
    return F.linear(rows, weight, layer.bias)[:, :, None, None]


def mirrored(weight: Tensor) -> Tensor:
    """The weights of the convolution that gives a stride-1 convolution's input gradient."""
    return weight.transpose(0, 1).flip(2, 3)


class _Kernels(dict[str, Callable[[Tensor], Tensor]]):
    """Shared by all copies of a layer."""

    def __deepcopy__(self, _memo: Any) -> Self:
        return self


def _kernel(weight: Tensor, *others: Any) -> Callable[[Tensor], Tensor]:
    return _CpuKernel(weight, *others) if weight.is_cpu else GpuKernel(weight, *others)


class _CpuKernel:
    """One convolution. Each call takes the fastest way, and keeps the weights in that form."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: Any, stride: Any) -> None:
        self._weight, self._bias, self._padding, self._stride = weight, bias, padding, stride
        self._geometry = list(padding), list(stride), [1, 1], 1
        self._by_call: dict[Any, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def __call__(self, inputs: Tensor) -> Any:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        pixels = inputs.numel() / inputs.shape[1] / math.prod(self._stride)
        fetching = _FETCH_COST / max(pixels, 1)
        direct, threads = 1 + fetching, torch.get_num_threads()
        tiled = winograd.relative_time(self._weight, self._stride, inputs, fetching, threads)
        if sparse.relative_time(self._weight, inputs, fetching) < min(tiled, direct):
            return self._sparse(inputs)
        if tiled < direct:
            return self._winograd(inputs)
        return torch.ops.mkldnn._convolution_pointwise(
            inputs, self._packed(inputs.shape), self._bias, *self._geometry, "none", [], ""
        )

    @cached_property
    def _sparse(self) -> sparse.SparseKernel:
        return sparse.SparseKernel(self._weight, self._bias, self._padding, self._stride)

    @cached_property
    def _winograd(self) -> winograd.WinogradKernel:
        return winograd.WinogradKernel(self._weight, self._bias, self._padding)

    def _packed(self, shape: torch.Size) -> Tensor:
        """oneDNN's layout depends on shape and threads, and it slowly redoes a wrong one."""
        call = shape, torch.get_num_threads()
        if call not in self._by_call:
            plain = self._weight.contiguous(memory_format=torch.channels_last)
            packed = torch.ops.mkldnn._reorder_convolution_weight(plain, *self._geometry, shape)
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._by_call[call] = self._by_layout.setdefault(layout, packed)
        return self._by_call[call]


class _PackedConv2d(nn.Conv2d):
    kernels: _Kernels
    padding: Pair

    def forward(self, input: Tensor) -> Any:
        input = input.to(self.weight.dtype)
        return as_linear(self, input) if covers(self, input) else _Convolution.apply(input, self)

    def convolve(self, inputs: Tensor) -> Any:
        if "forward" not in self.kernels:
            self.kernels["forward"] = _kernel(self.weight, self.bias, self.padding, self.stride)
        return self.kernels["forward"](inputs)

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Any:
        margins = [side - 1 - pad for side, pad in zip(self.kernel_size, self.padding, strict=True)]
        if self.stride == (1, 1) and min(margins) >= 0:
            if "backward" not in self.kernels:
                self.kernels["backward"] = _kernel(mirrored(self.weight), None, margins, (1, 1))
            return self.kernels["backward"](gradient)
        down, across = self.stride
        if self.in_channels <= _STEM_CHANNELS and down == across <= min(self.kernel_size):
            return self._stem_gradient(gradient, shape)
        return self._strided_gradient(gradient, shape)

    def _strided_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        """A 1×1 convolution gives each tap's share, which is added where that tap read."""
        if "backward" not in self.kernels:
            taps = self.weight.permute(2, 3, 1, 0).flatten(0, 2)[:, :, None, None]
            self.kernels["backward"] = _kernel(taps, None, (0, 0), (1, 1))
        shares = self.kernels["backward"](gradient).split(self.in_channels, 1)
        (top, left), (down, across) = self.padding, self.stride
        count, channels, height, width = shape
        padded = gradient.new_zeros(count, height + 2 * top, width + 2 * left, channels)
        padded = padded.permute(0, 3, 1, 2)
        for (y, x), share in zip(np.ndindex(self.kernel_size), shares, strict=True):
            padded[:, :, y::down, x::across][:, :, : share.shape[2], : share.shape[3]].add_(share)
        return padded[:, :, top : top + height, left : left + width]

    def _stem_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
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


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: _PackedConv2d) -> Any:
        ctx.layer, ctx.shape = layer, inputs.shape
        return layer.convolve(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.layer.input_gradient(gradient, ctx.shape), None
