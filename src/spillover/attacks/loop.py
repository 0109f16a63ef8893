"""The attack loop: estimate, update, project."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from spillover.attacks.gradient import SurrogateGradient
from spillover.attacks.parts import Gradient, Pool, State
from spillover.attacks.recipe import Recipe
from spillover.models.classifier import Classifier
from spillover.models.runtime.chunks import Chunker
from spillover.models.runtime.devices import Precision, has_tf32
from spillover.models.surrogate import Surrogate
from spillover.support.randomness import Draws
from spillover.support.tensors import mean_size, to_floats
from spillover.threats.base import Threat

_QUERIED_AT_ONCE = 256


@dataclass(frozen=True)
class Task:
    """What to do to each image."""

    recipe: Recipe
    threat: Threat
    targeted: bool = False
    pool: Pool | None = None
    precision: Precision = "auto"


@dataclass(frozen=True)
class Crafted:
    images: Tensor
    dead_gradients: Tensor
    """See `State.dead`."""
    unanswered: Tensor
    passes: int
    queries: Tensor


class Attacker(ABC):
    """A task, ready to run on one model."""

    acceleration: str | None = None

    def __init__(self, task: Task, chunker: Chunker, dtype: torch.dtype) -> None:
        self._task, self._chunker, self._dtype = task, chunker, dtype

    def craft(self, images: Tensor, labels: Tensor, draws: Draws) -> Iterator[Crafted]:
        """Attack uint8 or float images a chunk at a time, on the labels' device, and in order."""
        task, schedule = self._task, self._task.recipe.schedule

        def craft_chunk(rows: slice) -> Crafted:
            state = State(
                clean=to_floats(images[rows], labels.device, self._dtype),
                labels=labels[rows],
                targeted=task.targeted,
                threat=task.threat,
                steps=schedule.steps,
                step_size=schedule.step_size(task.threat.eps),
                draws=draws[rows],
                pool=task.pool,
            )
            adversarial = self._attack(state)
            if images.is_floating_point():
                # In the caller's own type, and whatever a part has returned.
                given = state.clean
                if images.dtype != given.dtype:
                    given = to_floats(images[rows], images.device, images.dtype)
                adversarial = task.threat.project(adversarial.to(given), given)
            else:
                adversarial = task.threat.quantise(adversarial, state.clean)
            dead, unanswered, queries = (
                torch.as_tensor(marks).cpu().expand(len(adversarial))
                for marks in (state.dead, state.unanswered, state.queries)
            )
            adversarial = adversarial.to(images.device, images.dtype)
            return Crafted(adversarial, dead | unanswered, unanswered, state.passes, queries)

        return self._chunker.map(craft_chunk, len(images))

    @abstractmethod
    def _attack(self, state: State) -> Tensor: ...


class GradientAttacker(Attacker):
    def __init__(self, surrogate: Surrogate, task: Task) -> None:
        super().__init__(task, surrogate.chunker, surrogate.dtype)
        self._gradient = SurrogateGradient(surrogate, task.recipe)
        self.acceleration = str(self._gradient.fast)

    def _attack(self, state: State) -> Tensor:
        with self._gradient.fast.arithmetic():
            return self._steps(state)

    def _steps(self, state: State) -> Tensor:
        recipe, threat, images = self._task.recipe, state.threat, state.clean
        for part in recipe.parts:
            part.prepare(self._gradient.probe(part, state), state)
        if recipe.schedule.random_start:
            change = threat.random_change(images, state.draws.fork("start"))
            images = threat.project(images + change, state.clean)
        if recipe.search:
            return recipe.search(partial(self._direction, state=state), images, state)
        for _ in state.counting_steps():
            step = threat.steepest(self._direction(images, state))
            images = threat.project(images.add(step, alpha=state.step_size), state.clean)
        return images

    def _direction(self, images: Tensor, state: State) -> Tensor:
        recipe = self._task.recipe
        for part in recipe.parts:
            part.refresh(self._gradient.probe(part, state), state)
        estimate: Gradient = partial(self._gradient, state=state)
        for estimator in recipe.estimators:
            estimate = partial(estimator, estimate, state=state)
        direction = state.threat.allowed(estimate(images))
        size = mean_size(direction)
        state.dead = (size == 0) | ~size.isfinite() | state.dead
        direction = direction.nan_to_num(0, 0, 0)
        for update in recipe.updates:
            direction = update(direction, state)
        return direction


class QueryAttacker(Attacker):
    def __init__(self, model: Classifier, task: Task, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(task, Chunker(_QUERIED_AT_ONCE), dtype)
        self._model = model

    def _attack(self, state: State) -> Tensor:
        query = self._task.recipe.query
        assert query is not None
        model = self._model
        state.may_round = self._task.precision == "auto" and has_tf32(model.device)
        return query(lambda images: model.logits(images.to(model.device)).to(images.device), state)
