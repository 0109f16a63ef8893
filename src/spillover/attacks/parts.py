"""The kinds of part that an attack is made of.

A part is a frozen dataclass whose fields are its settings. It keeps no state of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from spillover.attacks.probe import Probe
from spillover.attacks.state import Pool, Rows, State
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate
from spillover.support.specs import Count, setting_names
from spillover.threats.base import Threat

__all__ = [
    "Cascade",
    "Estimator",
    "FeatureObjective",
    "Gradient",
    "Objective",
    "Part",
    "Pool",
    "Probe",
    "Query",
    "Rows",
    "Scores",
    "Search",
    "Sited",
    "State",
    "Tap",
    "Update",
    "View",
    "Whole",
]

Gradient = Callable[[Tensor], Tensor]
Scores = Callable[[Tensor], Tensor]


class Part:
    name: ClassVar[str]
    """Qualifies the part's settings, as in `ft.m=9`. By default, the class's name in lower case."""
    order: ClassVar[int] = 0
    """Parts of one kind apply from the lowest order to the highest, and else as they were named."""
    linf_only: ClassVar[bool] = False
    """Whether it is refused under any other threat."""
    fewest_samples: ClassVar[int] = 1
    """Below this value of `sample_setting`, it would no longer be the same method."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.name = name or cls.__name__.lower()

    @property
    def copies(self) -> int:
        """How many copies of each image this part needs for each gradient."""
        return 1

    @property
    def sample_setting(self) -> str | None:
        """The setting that a budget of passes scales."""
        return next((name for name in setting_names(self) if name in ("copies", "samples")), None)

    @property
    def preparation(self) -> int:
        """The gradient passes that `prepare` takes."""
        return 0

    @property
    def refreshing(self) -> int:
        """The gradient passes that `refresh` takes."""
        return 0

    @property
    def needs_pool(self) -> bool:
        """Whether it mixes in, or calibrates on, the images of `state.pool`."""
        return False

    def unfit_for(self, threat: type[Threat]) -> str | None:
        """Why it cannot work under this threat, if it cannot."""
        return (
            "works within an L∞ budget only" if self.linf_only and not threat.each_pixel else None
        )

    def conflict(self, other: "Part") -> str | None:
        """Why it makes no sense to join this part to `other`, if it does not."""
        return None

    def calibrate(self, surrogate: Surrogate, pool: Pool) -> dict[str, Any]:
        """Values for the settings that this part works out from the surrogate."""
        return {}

    def prepare(self, probe: Probe, state: State) -> None:
        """Runs once before the first step, and leaves its findings in `state.memory`."""

    def refresh(self, probe: Probe, state: State) -> None:
        """Like `prepare`, but before every step.

        Tensors in `state.memory` that require a gradient hold that of the last step in `grad`.
        """


class View(Part, ABC):
    """Turns images into differentiable copies, whose gradients are averaged."""

    fuses: ClassVar[bool] = False
    """Whether its copies' logits are averaged before the loss instead."""

    @property
    def moves_pixels(self) -> bool:
        """If not, it can join the parts that compare feature maps position by position."""
        return True

    @abstractmethod
    def __call__(self, images: Tensor, rows: Rows) -> Tensor: ...


class Sited(Part, ABC):
    """A part that is called with the features at each of its sites."""

    @abstractmethod
    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        """Where it works, as in `surrogate.sites("layer2")`."""

    @abstractmethod
    def __call__(self, features: Tensor, rows: Rows) -> Tensor: ...


class Tap(Sited, ABC):
    """Edits features, or their gradients, inside the surrogate.

    It gives the new features: a row, or several consecutive ones to be averaged, for each row.
    """


class FeatureObjective(Sited, ABC):
    """Gives each row a loss from its features. The attack raises the sum over the sites."""


class Objective(Part, ABC):
    """Gives each row a loss from its logits, which the attack raises."""

    @abstractmethod
    def __call__(self, logits: Tensor, labels: Tensor, targeted: bool) -> Tensor: ...

    def losses(self, logits: Tensor, image: Tensor, state: State) -> Tensor:
        """`image` is each row's position in the batch."""
        return self(logits, state.labels[image], state.targeted)


class Estimator(Part, ABC):
    """Builds a better gradient out of calls to a plain one."""

    @property
    def calls(self) -> int:
        """How many plain gradients it takes."""
        return 1

    @abstractmethod
    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor: ...


class Update(Part, ABC):
    """A link in the chain that turns a gradient into the direction of a step."""

    @abstractmethod
    def __call__(self, direction: Tensor, state: State) -> Tensor: ...


class Search(Part, ABC):
    """Chooses its own steps along the directions, in place of the loop's fixed ones."""

    extra_steps: ClassVar[int] = 0
    """The directions that it asks for beyond one a step."""

    @abstractmethod
    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor: ...


@dataclass(frozen=True)
class Query(Part, ABC):
    """A whole attack that asks for at most `queries` scores an image, and for no gradient."""

    queries: Count = 1000

    @abstractmethod
    def __call__(self, scores: Scores, state: State) -> Tensor: ...


class Whole(Part, ABC):
    """A whole attack with a loop of its own, which is handed the surrogate as a torch module."""

    def conflict(self, other: Part) -> str | None:
        return "it has a loop of its own"

    @abstractmethod
    def with_passes(self, passes: int) -> "Whole":
        """The same attack, to be calibrated to this cost."""

    @abstractmethod
    def __call__(self, model: nn.Module, state: State) -> Tensor: ...


class Cascade(Part, ABC):
    """Runs other attacks in turn, each on the images that a model still gets right."""

    asks_the_target: ClassVar[bool] = False
    """Whether that model is a study's target, in place of the surrogate."""

    @abstractmethod
    def stages(self, rest: Any, classes: int, targeted: bool) -> Sequence[Any]:
        """Specs or recipes. `rest` is the recipe that holds this part, without it."""

    @abstractmethod
    def most_passes(self, rest: float) -> float:
        """For an image that no stage fools. `rest` is the cost of the rest of the recipe."""

    def worth_trying(
        self, stage: Any, clean: Callable[[], Tensor], tried: Sequence[tuple[Any, Tensor]]
    ) -> Tensor | bool:
        """On which images, given their clean margins and those that each earlier stage left."""
        return True

    @property
    def queries_of_target(self) -> int:
        return 0

    @property
    def verdicts(self) -> int:
        """How often the model has to be fooled by an image, since it may be random."""
        return 1
