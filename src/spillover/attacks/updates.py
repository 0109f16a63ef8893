"""What happens to a gradient before it becomes a step."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from spillover.attacks.parts import State, Update
from spillover.models.kernels.direct import separable
from spillover.support.specs import SMALL, NonNegative
from spillover.support.tensors import unit_mean

_LEVELLED_PIXELS, _LOWEST_LEVEL = 31, 0.1


@dataclass(frozen=True)
class Momentum(Update, name="mi"):
    """m ← μm + g / mean|g|, or μm + g with `normalise=false`.

    Dong et al., "Boosting Adversarial Attacks with Momentum". Example: `mi-fgsm:mu=0.9`.
    """

    mu: Annotated[NonNegative, SMALL] = 1.0
    normalise: bool = True

    # It accumulates what the other updates made.
    order = 1

    def __call__(self, direction: Tensor, state: State) -> Tensor:
        momentum = (unit_mean(direction) if self.normalise else direction) + state.momentum
        state.momentum = self.mu * momentum
        return momentum


def _odd(side: int) -> int:
    if side % 2 == 0:
        raise ValueError("it should be odd")
    return side


@dataclass(frozen=True)
class TIM(Update):
    """g ← K ∗ g on each channel, with a Gaussian K that spans ±3σ and sums to 1.

    Dong et al., "Evading Defenses to Transferable Adversarial Examples by Translation-Invariant
    Attacks". Example: `tim:kernel=7`. A kernel of 1 takes the blur out of a recipe that has one.
    """

    kernel: Annotated[int, Field(ge=1, le=255), AfterValidator(_odd)] = 15

    def __call__(self, direction: Tensor, state: State) -> Tensor:
        if self.kernel == 1:
            return direction
        rows, columns = (
            _blurring(self.kernel, side, direction.device, direction.dtype)
            for side in direction.shape[2:]
        )
        return separable(direction, rows, columns)


@lru_cache(maxsize=16)
def _blurring(kernel: int, side: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The banded matrix that blurs along one axis, with zeros beyond the edges."""
    weights = torch.linspace(-3, 3, kernel, dtype=dtype).square().div(-2).softmax(0)
    taps = torch.arange(side)[:, None] - torch.arange(side) + kernel // 2
    return (weights[taps.clamp(0, kernel - 1)] * ((taps >= 0) & (taps < kernel))).to(device)


@dataclass(frozen=True)
class Level(Update):
    """g ← g / (K ∗ |g| + 0.1)^`power`, for g of mean size 1 and a Gaussian K of 31 pixels.

    A step's gradient gathers in a few places, where it would drown what other steps found there.
    """

    power: Annotated[NonNegative, Field(le=2)] = 0.8

    def __call__(self, direction: Tensor, state: State) -> Tensor:
        direction = unit_mean(direction)
        around = TIM(_LEVELLED_PIXELS)(direction.abs().mean(1, keepdim=True), state)
        return direction / (around + _LOWEST_LEVEL) ** self.power
