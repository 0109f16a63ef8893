"""Channels-last memory, and keeping gradients in it."""

from typing import Any

import torch
from timm.layers import SEModule
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn

from spillover.models.ensemble import members_of
from spillover.models.network import Network


def use_channels_last(network: Network) -> None:
    for each in (network, *members_of(network)):
        each.layout = torch.channels_last
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            weight = module.weight.contiguous(memory_format=torch.channels_last)
            module.weight = nn.Parameter(weight, requires_grad=False)
        elif (
            type(module) in _SUMMING and network.mean.is_cpu and not vars(module).get("add_maxpool")
        ):
            module.__class__ = _SUMMING[type(module)]


def _means(maps: Tensor) -> Tensor:
    """A mean's gradient would come back with channels first, and slow the sum that it joins."""
    return maps.sum((2, 3), keepdim=True) / maps.shape[2:].numel()


class _SqueezeExcite(SqueezeExcite):
    def forward(self, x: Tensor) -> Any:
        return x * self.gate(self.conv_expand(self.act1(self.conv_reduce(_means(x)))))


class _SEModule(SEModule):
    def forward(self, x: Tensor) -> Any:
        return x * self.gate(self.fc2(self.act(self.bn(self.fc1(_means(x))))))


_SUMMING: dict[type, type] = {SqueezeExcite: _SqueezeExcite, SEModule: _SEModule}
