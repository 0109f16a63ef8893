"""Several networks as one surrogate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes, match_training_classes
from spillover.models.encoders.head import CosineHead
from spillover.models.network import Network, Size, resize
from spillover.support.errors import InputError

Outputs = Sequence[NDArray[np.int64] | None]


class Originals(Classes):
    """Classes that stand for single images, and so match no model's own."""


class Ensemble(Network):
    """The mean of its members' logits. Each member resizes and normalises images for itself.

    Logits cannot be averaged if the members' classes differ, or if one is an encoder, whose scale
    is arbitrary. Attacks then average the members' losses, and the ensemble answers with the mean
    log-probability of each of its first member's classes, which the others match by name. A
    gradient through K members counts as K passes.

    Dong et al., "Boosting Adversarial Attacks with Momentum".

        >>> both = Ensemble([load_model("resnet18.a1_in1k"), load_model("inception_v3.tv_in1k")])
    """

    def __init__(
        self, members: Sequence[nn.Module], matched: tuple[Classes, Outputs] | None = None
    ) -> None:
        """`matched` gives it other classes, with each member's output index for each of them."""
        if not members or not all(isinstance(member, nn.Module) for member in members):
            raise InputError("An ensemble needs one or more torch modules. See `load_model`.")
        networks = [
            network
            for member in members
            for network in members_of(member if isinstance(member, Network) else Network(member))
        ]
        known = [network.classes for network in networks if network.classes is not None]
        if len(known) < len(networks):
            super().__init__(_MeanLogits(networks))
        elif matched or _are_unlike(networks, known):
            classes, outputs = matched or (known[0], [_outputs(known[0], own) for own in known])
            super().__init__(_MeanLogProbabilities(networks, outputs), classes=classes)
        else:
            named = [classes for classes in known if classes.names]
            super().__init__(_MeanLogits(networks), classes=(named or known)[0])
        self._matched = matched

    @property
    def averages_losses(self) -> bool:
        """It is known once all the members' classes are, as in a frozen copy."""
        return isinstance(self.backbone, _MeanLogProbabilities)

    def frozen(self, sample: Tensor) -> Network:
        """Members are frozen one by one, since each may take grey images or give probabilities."""
        members = [member.frozen(sample) for member in members_of(self)]
        return Ensemble(members, self._matched).eval().to(sample.device, sample.dtype)

    def has_the_classes(self, member: int) -> bool:
        return not self.averages_losses or self._order(member) is not None

    def in_order(self, member: int, scores: Tensor) -> Tensor:
        """A member's columns, with the ensemble's classes first if it has them."""
        order = self._order(member)
        return scores if order is None else scores.index_select(1, order)

    def logits_of(self, member: int, images: Tensor, size: Size | None = None) -> Tensor:
        """One member's, in that order."""
        return self.in_order(member, members_of(self)[member](resize(images, size)))

    def _order(self, member: int) -> Tensor | None:
        return getattr(self.backbone, _order_name(member), None)


class _MeanLogits(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images) for member in self]).mean(0)


class _MeanLogProbabilities(nn.ModuleList):
    def __init__(self, members: Sequence[Network], outputs: Outputs) -> None:
        super().__init__(members)
        for number, (member, first) in enumerate(zip(members, outputs, strict=True)):
            if first is not None:
                assert member.classes is not None
                order = np.append(first, np.setdiff1d(np.arange(member.classes.count), first))
                self.register_buffer(_order_name(number), torch.tensor(order), persistent=False)
                self._count = len(first)

    def forward(self, images: Tensor) -> Tensor:
        # Members that lack the classes run too, since their features may be read.
        scores = [member(images).log_softmax(1) for member in self]
        orders = (getattr(self, _order_name(number), None) for number in range(len(self)))
        shared = [
            each.index_select(1, order[: self._count])
            for each, order in zip(scores, orders, strict=True)
            if order is not None
        ]
        return torch.stack(shared).mean(0)


def _order_name(member: int) -> str:
    return f"order_{member}"


def _are_unlike(networks: Sequence[Network], classes: Sequence[Classes]) -> bool:
    modules = (module for network in networks for module in network.modules())
    return (
        len({each.count for each in classes}) > 1
        or len({each.names for each in classes if each.names}) > 1
        or any(isinstance(module, CosineHead) for module in modules)
    )


def _outputs(classes: Classes, own: Classes) -> NDArray[np.int64] | None:
    """A member's output index for each of the `classes`, or None if it lacks some."""
    if isinstance(classes, Originals) != isinstance(own, Originals):
        return None
    if classes == own or not (classes.names and own.names):
        return np.arange(own.count) if own.count == classes.count else None
    try:
        return match_training_classes(classes, range(classes.count), own, source="An ensemble")
    except InputError:
        return None


def members_of(network: Network) -> list[Network]:
    """An ensemble's members, or else the network itself."""
    members: Any = network.backbone if isinstance(network, Ensemble) else [network]
    return list(members)
