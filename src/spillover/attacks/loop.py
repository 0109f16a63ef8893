"""The attack loop: estimate, update, project."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from spillover.attacks.gradient import SurrogateGradient
from spillover.attacks.outside import checked_result, passes_for_each
from spillover.attacks.parts import Gradient, Pool, State
from spillover.attacks.recipe import Recipe, is_ours
from spillover.models.classifier import Classifier
from spillover.models.counted import CountedModule
from spillover.models.runtime.chunks import Chunker
from spillover.models.runtime.devices import Precision, has_tf32
from spillover.models.surrogate import Surrogate
from spillover.support.randomness import Draws, private_global_state
from spillover.support.tensors import mean_size, to_floats
from spillover.threats.base import Threat

_QUERIED_AT_ONCE = 256
_SLACK = 0.1 / 255


@dataclass(frozen=True)
class Task:
    """What to do to each image."""

    recipe: Recipe
    threat: Threat
    targeted: bool = False
    pool: Pool | None = None
    precision: Precision = "auto"

    def start(self, clean: Tensor, labels: Tensor, threat: Threat, draws: Draws) -> State:
        schedule = self.recipe.schedule
        step_size = schedule.step_size(threat.reach)
        return State(
            clean, labels, self.targeted, threat, schedule.steps, step_size, draws, self.pool
        )


@dataclass(frozen=True)
class Crafted:
    images: Tensor
    dead_gradients: Tensor
    """See `State.dead`."""
    unanswered: Tensor
    passes: int | None
    """None if they are not known."""
    queries: Tensor
    clipped: Tensor
    """Marks the images that the attack left outside the budget, and that were brought within it."""


class Attacker(ABC):
    """A task, ready to run on one model."""

    acceleration: str | None = None

    def __init__(self, task: Task, chunker: Chunker, dtype: torch.dtype) -> None:
        self._task, self._chunker, self._dtype = task, chunker, dtype

    def craft(
        self, images: Tensor, labels: Tensor, draws: Draws, places: Draws | None = None
    ) -> Iterator[Crafted]:
        """Attack uint8 or float images a chunk at a time, on the labels' device, and in order.

        `places` decide where a threat puts its change, if they are not the `draws`.
        """

        def craft_chunk(rows: slice) -> Crafted:
            clean = to_floats(images[rows], labels.device, self._dtype)
            threat = self._task.threat.placed(clean, (places or draws)[rows])
            state = self._task.start(clean, labels[rows], threat, draws[rows])
            return self._finished(self._attack(state), state, images[rows])

        return self._chunker.map(craft_chunk, len(images))

    def _finished(self, found: Tensor, state: State, given: Tensor) -> Crafted:
        threat, clean = state.threat, state.clean
        clipped: Tensor | bool = False
        if not all(map(is_ours, self._task.recipe.parts)):
            clipped = (threat.project(found, clean) - found).abs().flatten(1).amax(1) > _SLACK
        if given.is_floating_point():
            # In the caller's own type, and whatever a part has returned.
            if given.dtype != clean.dtype:
                clean = to_floats(given, clean.device, given.dtype)
            found = threat.project(found.to(clean), clean)
        else:
            found = threat.quantise(found, clean)
        dead, unanswered, queries, clipped = (
            torch.as_tensor(marks).cpu().expand(len(found))
            for marks in (state.dead, state.unanswered, state.queries, clipped)
        )
        passes = (state.passes or None) if self._task.recipe.whole else state.passes
        found = found.to(given.device, given.dtype)
        return Crafted(found, dead | unanswered, unanswered, passes, queries, clipped)

    @abstractmethod
    def _attack(self, state: State) -> Tensor: ...


class GradientAttacker(Attacker):
    def __init__(self, surrogate: Surrogate, task: Task) -> None:
        super().__init__(task, surrogate.chunker, surrogate.dtype)
        self._gradient = SurrogateGradient(surrogate, task.recipe)
        self.acceleration = str(self._gradient.fast)
        self.arithmetic = self._gradient.fast.arithmetic

    def _attack(self, state: State) -> Tensor:
        with self.arithmetic():
            return self._steps(state)

    def prepare(self, state: State) -> None:
        self._gradient.prepare(state)
        for part in self._task.recipe.parts:
            part.prepare(self._gradient.probe(part, state), state)

    def _steps(self, state: State) -> Tensor:
        recipe, threat, images = self._task.recipe, state.threat, state.clean
        self.prepare(state)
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
        return self.updated(self.estimate(images, state), state)

    def estimate(self, images: Tensor, state: State) -> Tensor:
        recipe, state.images = self._task.recipe, images
        for part in recipe.parts:
            part.refresh(self._gradient.probe(part, state), state)
        for parameter in state.parameters():
            parameter.grad = None
        estimate: Gradient = partial(self._gradient, state=state)
        for estimator in recipe.estimators:
            estimate = partial(estimator, estimate, state=state)
        direction = state.threat.allowed(estimate(images))
        size = mean_size(direction)
        state.dead = (size == 0) | ~size.isfinite() | state.dead
        return direction.nan_to_num(0, 0, 0)

    def updated(self, direction: Tensor, state: State) -> Tensor:
        for update in self._task.recipe.updates:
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


class WholeAttacker(Attacker):
    """One batch at a time, since such code draws from the global generators."""

    def __init__(self, surrogate: Surrogate, task: Task) -> None:
        batch = surrogate.chunker.size * (2 if surrogate.device.type == "cpu" else 1)
        super().__init__(task, Chunker(batch), surrogate.dtype)
        self._surrogate, self.acceleration = surrogate, str(surrogate.fast())

    def _attack(self, state: State) -> Tensor:
        whole, spent = self._task.recipe.whole, list[float]()
        assert whole is not None
        grey = state.threat.channels(state.clean) == 1
        with private_global_state(state.draws.seeds()[0]), self._surrogate.fast().arithmetic():
            found = whole(CountedModule(self._surrogate, spent.append, grey=grey), state)
        state.passes = passes_for_each(spent, len(state.clean))
        found = checked_result(found, state, type(whole).__name__)
        return found.mean(1, keepdim=True).expand_as(found) if grey else found
