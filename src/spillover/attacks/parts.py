"""The kinds of part that an attack is made of, and what each is told about the run.

A part is a frozen dataclass whose fields are its settings. It keeps no state of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from spillover.attacks.threats import Threat
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate
from spillover.randomness import Draws
from spillover.specs import Count

Gradient = Callable[[Tensor], Tensor]
Scores = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Pool:
    """Images that a part may mix in or calibrate on, with their classes."""

    images: Tensor
    labels: Tensor


@dataclass
class State:
    """One batch on its way through the loop."""

    clean: Tensor
    labels: Tensor
    """The true classes or, in a targeted attack, the classes to reach."""
    targeted: bool
    threat: Threat
    steps: int
    step_size: float
    draws: Draws
    pool: Pool | None = None
    step: int = 0
    passes: int = 0
    """Gradient passes so far, for each image."""
    momentum: Tensor | float = 0.0
    """μm: what momentum carries into this step."""
    loss: Tensor = field(init=False)
    """Each image's loss at the last gradient, as a mean over its copies."""
    margin: Tensor = field(init=False)
    """Likewise its margin, which is negative where the surrogate is fooled."""
    dead: Tensor | bool = False
    """Marks the images whose gradient was zero or not finite at some step."""
    memory: dict[str, Any] = field(default_factory=dict)
    """For whatever a part keeps from one step to the next."""

    def counting_steps(self) -> Iterator[int]:
        for step in range(self.steps):
            self.step = step
            yield step


@dataclass(frozen=True)
class Rows:
    """The rows of one pass through the surrogate. Each is a copy of one of the batch's images."""

    state: State
    image: Tensor
    """Each row's position in the batch."""
    copy: Tensor
    """Which of this part's copies each row is."""
    draws: Draws
    """This part's random numbers: new for each image, step and copy."""
    shared_draws: Draws
    """Like `draws`, but the same for all the copies of an image."""

    @property
    def labels(self) -> Tensor:
        return self.state.labels[self.image]


class Part:
    name: ClassVar[str]
    """Qualifies the part's settings, as in `ft.m=9`. By default, the class's name in lower case."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.name = name or cls.__name__.lower()

    @property
    def copies(self) -> int:
        """How many copies of each image this part needs at each step."""
        return 1

    @property
    def needs_pool(self) -> bool:
        return False

    def calibrate(self, surrogate: Surrogate, pool: Pool) -> dict[str, Any]:
        """Values for the settings that this part works out from the surrogate."""
        return {}


class View(Part, ABC):
    """Turns images into differentiable copies, whose gradients are averaged."""

    @abstractmethod
    def __call__(self, images: Tensor, rows: Rows) -> Tensor: ...


class Tap(Part, ABC):
    """Reads or edits features inside the surrogate."""

    @abstractmethod
    def sites(self, surrogate: Surrogate) -> Sequence[Site]: ...

    @abstractmethod
    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        """The new features: a row, or several consecutive ones to be averaged, for each row."""


class Objective(Part, ABC):
    """Gives each row a loss, which the attack raises."""

    @abstractmethod
    def __call__(self, logits: Tensor, labels: Tensor, targeted: bool) -> Tensor: ...


class Estimator(Part, ABC):
    """Builds a better gradient out of calls to a plain one."""

    @abstractmethod
    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor: ...


class Update(Part, ABC):
    """A link in the chain that turns a gradient into the direction of a step."""

    @abstractmethod
    def __call__(self, direction: Tensor, state: State) -> Tensor: ...


class Search(Part, ABC):
    """Chooses its own steps along the directions, in place of the loop's fixed ones."""

    @abstractmethod
    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor: ...


@dataclass(frozen=True)
class Query(Part, ABC):
    """A whole attack that asks for at most `queries` scores an image, and for no gradient."""

    queries: Count = 1000

    @abstractmethod
    def __call__(self, scores: Scores, state: State) -> Tensor: ...
