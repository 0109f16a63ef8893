"""The attack loop: estimate, update, project."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from spillover.attacks.gradient import SurrogateGradient
from spillover.attacks.parts import Estimator, Gradient, Pool, State
from spillover.attacks.recipe import Recipe
from spillover.attacks.threats import Threat
from spillover.models.surrogate import Surrogate
from spillover.randomness import Draws
from spillover.tensors import mean_size, to_floats


@dataclass(frozen=True)
class Crafted:
    images: Tensor
    dead_gradients: Tensor
    """Marks the images whose gradient was zero or not finite at some step."""
    passes: int


class Attacker:
    """A recipe, ready to run on one surrogate within one budget."""

    def __init__(
        self,
        surrogate: Surrogate,
        recipe: Recipe,
        threat: Threat,
        *,
        targeted: bool = False,
        pool: Pool | None = None,
    ) -> None:
        self._surrogate, self._recipe, self._threat = surrogate, recipe, threat
        self._targeted, self._pool = targeted, pool
        self._gradient = SurrogateGradient(surrogate, recipe)
        self.acceleration = str(self._gradient.fast)

    def craft(self, images: Tensor, labels: Tensor, draws: Draws) -> Iterator[Crafted]:
        """Attack uint8 or float images a chunk at a time, and yield them alike, in order."""

        def craft_chunk(rows: slice) -> Crafted:
            clean = to_floats(images[rows], self._surrogate.device, self._surrogate.dtype)
            step_size = self._recipe.schedule.step_size(self._threat.eps)
            state = State(
                clean,
                labels[rows],
                self._targeted,
                self._threat,
                step_size,
                draws[rows],
                self._pool,
            )
            adversarial, dead = self._iterate(state)
            if not images.is_floating_point():
                adversarial = self._threat.quantise(adversarial, clean)
            return Crafted(adversarial.to(images.device, images.dtype), dead.cpu(), state.passes)

        return self._surrogate.chunker.map(craft_chunk, len(images))

    def _iterate(self, state: State) -> tuple[Tensor, Tensor]:
        recipe, threat = self._recipe, self._threat
        estimate: Gradient = partial(self._gradient, state=state)
        for part in recipe.parts:
            if isinstance(part, Estimator):
                estimate = partial(part, estimate, state=state)

        images = state.clean
        if recipe.schedule.random_start:
            change = threat.random_change(images, state.draws.fork("start"))
            images = threat.project(images + change, state.clean)
        dead = torch.zeros_like(state.labels, dtype=torch.bool)
        for state.step in range(recipe.schedule.steps):
            direction = estimate(images)
            size = mean_size(direction)
            dead |= (size == 0) | ~size.isfinite()
            direction = direction.nan_to_num(0, 0, 0)
            for update in recipe.updates:
                direction = update(direction, state)
            images = images.add(threat.steepest(direction), alpha=state.step_size)
            images = threat.project(images, state.clean)
        return images, dead
