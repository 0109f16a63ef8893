"""What a part may ask of the surrogate while it prepares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from spillover.attacks.state import State
from spillover.models.counted import CountedModule
from spillover.models.fast.accelerate import FastNetwork
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError

Features = dict[Site, Tensor]
Score = Callable[[Tensor], Tensor]
_MODEL = "probe.model"


@dataclass(frozen=True)
class Probe:
    """The surrogate with no views or taps, for one batch. It counts each gradient's passes.

    A `score` turns the logits into one value an image.
    """

    surrogate: Surrogate
    fast: FastNetwork
    sites: Sequence[Site]
    state: State
    losses: Score
    """The recipe's objective, from the batch's logits."""

    @property
    def model(self) -> nn.Module:
        """The surrogate as a module that can be differentiated twice, or behind a generator."""
        state, spent = self.state, 0.0

        def tally(passes: float) -> None:
            nonlocal spent
            if math.isnan(passes):
                raise InputError("Call probe.model whole, so that its passes can be counted.")
            before, spent = spent, spent + passes / len(state.clean)
            state.passes += math.floor(spent + 1e-6) - math.floor(before + 1e-6)

        if _MODEL not in state.memory:
            state.memory[_MODEL] = CountedModule(self.surrogate, tally)
        model: nn.Module = state.memory[_MODEL]
        return model

    @torch.no_grad()
    def features(self, images: Tensor) -> Features:
        """The features at the part's sites."""
        return {
            site: found.detach().to(images.dtype) for site, found in self._run(images)[1].items()
        }

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        """With no gradient."""
        return self.fast(images)

    def gradient(self, images: Tensor, score: Score) -> Tensor:
        """The score's gradient with respect to the images."""
        inputs = images.detach().requires_grad_()
        self.state.passes += self.fast.members
        return gradients(score(self.fast(inputs)), [inputs])[0]

    def feature_gradients(self, images: Tensor, score: Score) -> Features:
        """The score's gradient at each of the part's sites."""
        logits, features = self._run(images)
        self.state.passes += self.fast.members
        found = gradients(score(logits), list(features.values()))
        return {site: each.to(images.dtype) for site, each in zip(features, found, strict=True)}

    def _run(self, images: Tensor) -> tuple[Tensor, Features]:
        kept: Features = {}

        def keep(site: Site, features: Tensor) -> Tensor:
            kept[site] = features.detach().requires_grad_()
            # The next layer may work in place.
            return kept[site].clone()

        return self.fast(images, [(site, partial(keep, site)) for site in self.sites]), kept


def gradients(values: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if not values.requires_grad:
        raise InputError(
            "The surrogate gives no gradient: its output is detached from its input. Remove "
            "any no_grad, detach or NumPy step from it, or use it as a target instead."
        )
    return torch.autograd.grad(values.sum(), inputs, materialize_grads=True)
