"""What the taps for certain architectures share. Most change only the backward pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from spillover.attacks.parts import Tap
from spillover.models.sites import Site, SiteMap
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError

Function = Callable[[Tensor], Tensor]


class BackwardTap(Tap, ABC):
    """In an ensemble, it works in the members that have its sites."""

    needs: ClassVar[str]
    """The architectures that have them."""

    @abstractmethod
    def sites_in(self, layout: SiteMap) -> Iterable[Site]: ...

    @property
    def optional(self) -> bool:
        """Whether a surrogate that lacks its sites is attacked without it."""
        return False

    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        sites = [site for layout in surrogate.layouts for site in self.sites_in(layout)]
        if not (sites or self.optional):
            raise InputError(
                f"{self.name} needs {self.needs}, and this surrogate has none. Choose another "
                "surrogate or attack."
            )
        return sites


def rewired(features: Tensor, backward: Function, forward: Function | None = None) -> Tensor:
    """`forward(features)`, whose gradient reaches the features through `backward` instead."""
    result: Tensor = _Rewired.apply(features, backward, forward or (lambda x: x.view_as(x)))
    return result


class _Rewired(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, backward: Function, forward: Function) -> Tensor:
        ctx.rule = backward
        return forward(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.rule(gradient), None, None
