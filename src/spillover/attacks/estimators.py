"""Ways to estimate the gradient."""

from abc import ABC
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from spillover.attacks.limits import Copies, HeldCopies
from spillover.attacks.parts import Estimator, Gradient, Part, State
from spillover.support.specs import NonNegative
from spillover.support.tensors import unit_mean
from spillover.threats.l2 import L2


@dataclass(frozen=True)
class Nesterov(Estimator, name="ni"):
    """The gradient at x + αμm, where momentum is about to carry the image, unclipped.

    Lin et al., "Nesterov Accelerated Gradient and Scale Invariance for Adversarial Attacks".
    """

    # Outermost, so that other estimators sample around its point.
    order = 1

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        return gradient(images + state.pixel_step * state.momentum)


class Sampling(Estimator, ABC):
    """An estimator that samples the gradient around the image."""

    samples: int

    @property
    def calls(self) -> int:
        return self.samples

    def conflict(self, other: Part) -> str | None:
        return "each chooses the points to sample" if isinstance(other, Sampling) else None

    def nearby(self, images: Tensor, radius: float, state: State) -> Tensor:
        """x + U(±radius · ε), unclipped."""
        reach = radius * state.pixel_eps
        draws = state.fresh_draws(self.name)
        return images + draws.uniform(*images.shape[1:], low=-reach, high=reach)

    def mean(self, gradients: Iterator[Tensor]) -> Tensor:
        return reduce(torch.add, gradients) / self.samples


@dataclass(frozen=True)
class VMI(Sampling):
    """Gives g + v, then sets v ← mean g(x + U(±βε)) − g. It takes `samples` + 1 passes a step.

    Wang and He, "Enhancing the Transferability of Adversarial Attacks through Variance Tuning".
    """

    samples: Copies = 20
    beta: NonNegative = 1.5

    @property
    def calls(self) -> int:
        return self.samples + 1

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        here, variance = gradient(images), state.memory.get(self.name, 0)
        points = (self.nearby(images, self.beta, state) for _ in range(self.samples))
        state.memory[self.name] = self.mean(map(gradient, points)) - here
        return here.add(variance)


@dataclass(frozen=True)
class EMI(Sampling):
    """The mean of g(x + cαḡ) for `samples` even c in ±`radius`, where ḡ is N of the last mean.

    Wang et al., "Boosting Adversarial Transferability through Enhanced Momentum".
    """

    samples: Annotated[Copies, Field(ge=2)] = 11
    radius: NonNegative = 7.0

    fewest_samples = 2

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        line = state.pixel_step * state.memory.get(self.name, 0)
        spread = (self.radius * (2 * i / (self.samples - 1) - 1) for i in range(self.samples))
        mean = self.mean(gradient(images + c * line) for c in spread)
        state.memory[self.name] = unit_mean(mean)
        return mean


@dataclass(frozen=True)
class PGN(Sampling):
    """The mean of (g(z) + g(z − αN(g(z)))) / 2 at z = x + U(±`radius` · ε): two passes a sample.

    Ge et al., "Boosting Adversarial Transferability by Achieving Flat Local Maxima".
    """

    samples: Copies = 20
    radius: NonNegative = 3.0

    @property
    def calls(self) -> int:
        return 2 * self.samples

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        def pair() -> Tensor:
            point = self.nearby(images, self.radius, state)
            first = gradient(point)
            return (first + gradient(point - state.pixel_step * unit_mean(first))) / 2

        return self.mean(pair() for _ in range(self.samples))


@dataclass(frozen=True)
class MEF(Sampling):
    """The mean of gᵢ = g(x + U(±`radius` · ε) + `reach` · εbᵢ); then bᵢ ← N(gᵢ) − `decay` · bᵢ.

    Each of the `samples` is a pass a step, and has its own buffer bᵢ, which starts at 0.

    Qiu et al., "Boosting Adversarial Transferability with Low-Cost Optimization via Maximin
    Expected Flatness".
    """

    samples: HeldCopies = 20
    radius: NonNegative = 2.0
    reach: NonNegative = 0.15
    decay: NonNegative = 0.9

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        buffers = state.memory.setdefault(self.name, [0.0] * self.samples)

        def sample(i: int) -> Tensor:
            point = self.nearby(images, self.radius, state)
            found = gradient(point + self.reach * state.pixel_eps * buffers[i])
            buffers[i] = unit_mean(found) - self.decay * buffers[i]
            return found

        return self.mean(map(sample, range(self.samples)))


@dataclass(frozen=True)
class Growth(Estimator):
    """Adds `reward` · ‖x − x₀‖₂ to the loss, as PNA does."""

    reward: NonNegative = 0.1

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        return gradient(images) + self.reward * L2(1).steepest(images - state.clean)
