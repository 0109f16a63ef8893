"""The patch-wise attack."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.attacks.parts import Gradient, Search, State
from spillover.support.specs import Positive


@dataclass(frozen=True)
class PI(Search):
    """Takes steps `beta` times as long, and hands what overshoots ε to the neighbouring pixels.

    s = βα·sign(g); a += s; c = sign(a)·max(|a| − ε, 0); p = ε·sign(K ∗ c); a += p; the step is
    s + p. K is the mean of a pixel's eight neighbours. One pass a step.

    Gao et al., "Patch-wise Attack for Fooling Deep Neural Network".
    """

    beta: Positive = 10.0

    linf_only = True

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        # Counted in units of ε, the usual steps are whole numbers, so neighbours cancel exactly.
        eps, total = state.threat.eps, torch.zeros_like(images)
        length = round(self.beta * state.step_size / eps, 9)
        for _ in state.counting_steps():
            step = length * gradient(images).sign()
            total += step
            excess = total - total.clamp(-1, 1)
            spill = _sum_of_neighbours(excess).sign()
            total += spill
            images = state.threat.project(images + eps * (step + spill), state.clean)
        return images


def _sum_of_neighbours(values: Tensor) -> Tensor:
    padded = F.pad(values, (1, 1, 1, 1))
    threes = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return threes[..., :-2] + threes[..., 1:-1] + threes[..., 2:] - values
