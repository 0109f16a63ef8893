"""Faster CPU convolutions for training, where the weights change and need a gradient too."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.models.fast.packing import as_linear, covers, is_plain, mirrored
from spillover.models.kernels import winograd
from spillover.models.kernels.direct import has_onednn
from spillover.models.kernels.switch import own_kernels
from spillover.models.runtime.chunks import Chunker

# Transforming a weight at every step takes as long as this many multiply-adds.
_PREPARING_COST = 60
_WORTHWHILE = 0.8


def speed_up_training(network: nn.Module) -> None:
    """In place. The weights keep their names and shapes."""
    if not (own_kernels() and has_onednn() and _winograd_is_right()):
        return
    for module in network.modules():
        if is_plain(module) and module.groups == 1:
            module.__class__ = _LearningConv2d


def _winograd_is_right() -> bool:
    """It calls operators that are private to torch."""
    inputs = torch.arange(16 * 8 * 8.0).cos().view(1, 16, 8, 8)
    weight = torch.arange(16 * 16 * 9.0).sin().view(16, 16, 3, 3)
    try:
        found = winograd.WinogradKernel(weight, None, (1, 1))(inputs)
        return torch.allclose(found, F.conv2d(inputs, weight, padding=1), atol=0.01)
    except OSError:
        raise
    except Exception:
        return False


class _LearningConv2d(nn.Conv2d):
    padding: tuple[int, int]

    def forward(self, input: Tensor) -> Any:
        if covers(self, input):
            return as_linear(self, input)
        preparing = _PREPARING_COST * input.shape[1] / max(input.numel(), 1)
        tiled = winograd.relative_time(self.weight, self.stride, input.shape, preparing, threads=1)
        if tiled < _WORTHWHILE and max(self.padding) <= 2:
            return _Winograd.apply(input, self.weight, self.bias, self.padding)
        return super().forward(input)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> Any:
        ctx.save_for_backward(inputs, weight)
        ctx.padding = padding
        return torch.cat(_on_each_core(winograd.WinogradKernel(weight, bias, padding), inputs))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (inputs, weight), learns = ctx.saved_tensors, ctx.needs_input_grad[1]
        margins = [2 - pad for pad in ctx.padding]
        for_inputs = winograd.WinogradKernel(mirrored(weight), None, margins)
        for_weights = partial(winograd.weight_gradient, padding=ctx.padding)
        return (
            torch.cat(_on_each_core(for_inputs, gradient)),
            reduce(Tensor.add_, _on_each_core(for_weights, inputs, gradient)) if learns else None,
            gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None,
            None,
        )


def _on_each_core(work: Callable[..., Tensor], *batches: Tensor) -> list[Tensor]:
    """Winograd's transforms have one thread, so each core takes a share of the images."""
    count, detached = len(batches[0]), [batch.detach() for batch in batches]
    chunker = Chunker(count, lanes=True)
    return list(chunker.map(lambda rows: work(*(batch[rows] for batch in detached)), count))
