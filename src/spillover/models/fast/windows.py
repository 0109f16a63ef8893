"""Pooling on a GPU, with one byte for the place of each maximum where torch keeps eight."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.models.fast.fusing import finished
from spillover.models.kernels import maps
from spillover.models.network import Network

_WIDEST = 7


def slide_windows(network: Network) -> None:
    for module in network.backbone.modules():
        kind: type[nn.Module]
        if type(module) is nn.MaxPool2d and module.dilation == 1 and not module.return_indices:
            kind = _MaxPool2d
        elif type(module) is nn.AvgPool2d and not module.divisor_override:
            kind = _AvgPool2d
        else:
            continue
        if window := _window(module):
            module.__class__, vars(module)["window"] = kind, window


def _window(layer: Any) -> maps.Window | None:
    sizes = layer.kernel_size, layer.stride, layer.padding
    values = [{size} if isinstance(size, int) else set(size) for size in sizes]
    if any(len(each) != 1 for each in values) or layer.ceil_mode:
        return None
    window = maps.Window(*map(min, values))
    return window if window.side <= _WIDEST else None


class _MaxPool2d(nn.MaxPool2d):
    window: maps.Window

    def forward(self, input: Tensor) -> Any:
        input = finished(input)
        return maps.slide(input, self.window) if maps.fits(input) else super().forward(input)


class _AvgPool2d(nn.AvgPool2d):
    window: maps.Window

    def forward(self, input: Tensor) -> Any:
        if not maps.fits(input := finished(input)):
            return super().forward(input)
        weights, edges = _averaging(self.window, input.shape[1:], input.device, input.dtype)
        means = maps.slide(input, self.window, weights)
        return means if self.count_include_pad or not self.window.pad else means * edges


@cache
def _averaging(
    window: maps.Window, shape: torch.Size, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Even weights, and what makes up for the padding. Graphs read them, so they stay."""
    weights = torch.full((window.side**2, shape[0]), window.side**-2, device=device)
    inside = F.avg_pool2d(torch.ones(1, *shape[1:], device=device), *window)
    return weights, inside.reciprocal().to(dtype)
