"""What the parts of an attack are told about the run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from spillover.models.sites import Site
from spillover.support.randomness import Draws
from spillover.threats.base import Threat


@dataclass(frozen=True)
class Pool:
    """Images that a part may mix in or calibrate on, with their classes."""

    images: Tensor
    labels: Tensor

    def partners(self, labels: Tensor, draws: Draws) -> Tensor:
        """For each label, a random image of another class, or of the same if there is no other."""
        lots = draws.uniform(len(self.labels)) + (self.labels != labels[:, None])
        return self.images[lots.argmax(1)]


@dataclass
class State:
    """One batch on its way through the loop."""

    clean: Tensor
    """The batch's N×3×H×W images in [0, 1]."""
    labels: Tensor
    """The true classes or, in a targeted attack, the classes to reach."""
    targeted: bool
    """Which of those two the labels are."""
    threat: Threat
    """What may be changed. It has the budget `eps`, and `project(images, clean)`."""
    steps: int
    """T."""
    step_size: float
    """α."""
    draws: Draws
    """The images' random streams. A part takes its numbers from `fresh_draws`."""
    pool: Pool | None = None
    """There for a part that sets `needs_pool`."""
    members: int = 1
    """How many networks the surrogate holds."""
    member: int | None = None
    """The only one of them that gradients go through, within `each_member`."""
    step: int = 0
    """The step that is under way, from 0."""
    passes: int = 0
    """Gradient passes so far, for each image."""
    images: Tensor = field(init=False)
    """The attacked images as they stand at this step."""
    momentum: Tensor | float = 0.0
    """μm: what momentum carries into this step."""
    loss: Tensor = field(init=False)
    """Each image's loss at the last gradient, as a mean over its copies."""
    margin: Tensor = field(init=False)
    """Likewise its margin, which is negative where the surrogate is fooled."""
    dead: Tensor | bool = False
    """Marks the images whose gradient was ever zero or not finite, or whose scores never moved."""
    unanswered: Tensor | bool = False
    """Marks the images that a query attack gave up on, since it got too few answers."""
    queries: Tensor | int = 0
    """How often a query attack asked about each image."""
    may_round: bool = False
    """Whether a query attack may search in TF32. It must then confirm a success without."""
    memory: dict[str, Any] = field(default_factory=dict)
    """For whatever a part keeps from one step to the next, under its name."""

    def __post_init__(self) -> None:
        self.images = self.clean

    def parameters(self) -> list[Tensor]:
        """The tensors in `memory`, and the weights of modules there, that require a gradient."""
        found = tree_leaves(self.memory)
        found += [each for m in found if isinstance(m, nn.Module) for each in m.parameters()]
        learned = (x for x in found if isinstance(x, Tensor) and x.requires_grad and x.is_leaf)
        return list(dict.fromkeys(learned))

    @property
    def pixel_eps(self) -> float:
        """ε for each value: under L2, as if the budget were spread evenly."""
        return self.threat.per_pixel(self.threat.reach, self.clean)

    @property
    def pixel_step(self) -> float:
        """α for each value, likewise."""
        return self.threat.per_pixel(self.step_size, self.clean)

    def fresh_draws(self, *labels: str) -> Draws:
        """Random numbers for each image, which are new after every gradient."""
        return self.draws.fork(*labels, self.passes)

    def each_member(self) -> Iterator[int]:
        """In each round of a loop over this, a gradient is that of one member, and one pass."""
        try:
            for member in range(self.members):
                self.member = member
                yield member
        finally:
            self.member = None

    def counting_steps(self) -> Iterator[int]:
        for step in range(self.steps):
            self.step = step
            yield step


@dataclass(frozen=True)
class Rows:
    """The rows of one pass through the surrogate. Each is a copy of one of the batch's images."""

    state: State
    """The batch's."""
    image: Tensor
    """Each row's position in the batch."""
    copy: Tensor
    """Which of this part's copies each row is."""
    draws: Draws
    """This part's random numbers: new for each image, step and copy."""
    shared_draws: Draws
    """Like `draws`, but the same for all the copies of an image."""
    site: Site = field(default=Site(""))
    """Where a tap is being called."""
    scratch: dict[str, Any] = field(default_factory=dict)
    """For whatever a view or a tap leaves for the later ones within this pass."""
    variant: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.int64))
    """Each row's number among all of its image's rows, whichever parts made them."""

    @property
    def labels(self) -> Tensor:
        """Each row's label."""
        return self.state.labels[self.image]
