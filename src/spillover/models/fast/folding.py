"""Folding each batch norm into the convolution that feeds it, or else making it cheaper."""

from collections import Counter, OrderedDict
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from spillover.models.network import Network
from spillover.models.sites import Site

# Exact types only: a subclass may standardise its weights or add a step of its own.
_NORMS = (nn.BatchNorm2d, BatchNormAct2d)
_CONVOLUTIONS = ("Conv2d", "Conv2dSame")


def fold_batch_norms(network: Network, sample: Tensor, tapped: Collection[str]) -> None:
    """Fold in place. Module paths stay valid, and tapped modules stay as they are."""
    paths = {module: path for path, module in network.backbone.named_modules()}
    for convolution, norm in _pairs(network, sample):
        if paths[convolution] in tapped or paths[norm] in tapped or not is_fixed_norm(norm):
            continue
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight,
            convolution.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        # What is left of a batch norm: timm's holds an activation.
        rest = nn.Sequential(OrderedDict(norm.named_children()))
        network.backbone.set_submodule(paths[norm], rest)
    for norm in network.backbone.modules():
        if sample.is_cpu and is_fixed_norm(norm):
            norm.__class__ = _FrozenNorm


def is_convolution(module: nn.Module) -> bool:
    return type(module).__name__ in _CONVOLUTIONS


def is_fixed_norm(norm: nn.Module) -> bool:
    """A model may keep a norm on each batch's own statistics, even in eval mode."""
    return type(norm) in _NORMS and norm.running_var is not None and not norm.training


class _FrozenNorm(nn.BatchNorm2d):
    """Its gradient is a scaling. Torch would keep the input, and sum over it for the weights."""

    def forward(self, input: Tensor) -> Any:
        output = _Normalise.apply(input, self)
        for step in self.children():
            output = step(output)
        return output


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, norm: _FrozenNorm) -> Tensor:
        ctx.norm = norm
        return nn.BatchNorm2d.forward(norm, inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        variance, weight, eps = ctx.norm.running_var, ctx.norm.weight, ctx.norm.eps
        return F.batch_norm(gradient, torch.zeros_like(variance), variance, weight, eps=eps), None


def folding_changes(network: Network, site: Site) -> bool:
    """Whether the site may lie between a convolution and its batch norm."""
    module = network.backbone.get_submodule(site.path)
    if isinstance(module, nn.Conv2d):
        return site.at != "input"
    return isinstance(module, _NORMS) and site.at != "output"


def _pairs(network: Network, sample: Tensor) -> list[tuple[Any, Any]]:
    """The convolutions, each called once, whose very output a batch norm takes."""
    pairs = []
    calls: Counter[nn.Module] = Counter()
    makers: dict[int, tuple[nn.Module, Tensor]] = {}

    def record(module: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            makers[id(output)] = module, output
        elif made := makers.pop(id(inputs[0]), None):
            pairs.append((made[0], module))

    with ExitStack() as hooks, torch.no_grad():
        for module in network.backbone.modules():
            if type(module) in _NORMS or is_convolution(module):
                hooks.enter_context(module.register_forward_hook(record))
        network(sample)
    return [pair for pair in pairs if all(calls[module] == 1 for module in pair)]
