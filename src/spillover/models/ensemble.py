"""Several networks as one surrogate."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spillover.models.network import Network
from spillover.support.errors import InputError


class Ensemble(Network):
    """The mean of its members' logits. Each member resizes and normalises images for itself.

    A gradient through K members counts as K passes.

    Dong et al., "Boosting Adversarial Attacks with Momentum".

        >>> both = Ensemble([load_model("resnet18.a1_in1k"), load_model("inception_v3.tv_in1k")])
    """

    def __init__(self, members: Sequence[nn.Module]) -> None:
        if not members or not all(isinstance(member, nn.Module) for member in members):
            raise InputError("An ensemble needs one or more torch modules. See `load_model`.")
        networks = [
            network
            for member in members
            for network in members_of(member if isinstance(member, Network) else Network(member))
        ]
        known = [network.classes for network in networks if network.classes is not None]
        named = [classes for classes in known if classes.names]
        if len({classes.count for classes in known}) > 1 or len({c.names for c in named}) > 1:
            counts = ", ".join(str(classes.count) for classes in known)
            raise InputError(
                f"The ensemble's members have different classes ({counts} outputs), so their "
                "logits cannot be averaged. Join models with the same classes in the same order."
            )
        classes = (named or known)[0] if len(known) == len(networks) else None
        super().__init__(_MeanLogits(networks), classes=classes)

    def frozen(self, sample: Tensor) -> Network:
        """Members are frozen one by one, since each may take grey images or give probabilities."""
        members = [member.frozen(sample) for member in members_of(self)]
        return Ensemble(members).eval().to(sample.device, sample.dtype)


class _MeanLogits(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images) for member in self]).mean(0)


def members_of(network: Network) -> list[Network]:
    """An ensemble's members, or else the network itself."""
    members: Any = network.backbone if isinstance(network, Ensemble) else [network]
    return list(members)
