"""The networks that Spillover defines itself. They have no published weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn

from spillover.models.hubs.cifar_resnet import DEPTHS, cifar_resnet
from spillover.models.hubs.small_cnn import small_cnn
from spillover.models.optimisers import ADAMW, MUON, Method


@dataclass(frozen=True)
class OwnNetwork:
    build: Callable[[int], nn.Module]
    """From the number of classes."""
    method: Method = ADAMW


OWN_NETWORKS = {
    "small-cnn": OwnNetwork(partial(small_cnn, (16, 32, 64))),
    "small-cnn-deep": OwnNetwork(partial(small_cnn, (16, 24, 32, 64, 96))),
    **{f"cifar-resnet{depth}": OwnNetwork(partial(cifar_resnet, depth), MUON) for depth in DEPTHS},
}
