"""Losses that lead an image to one wrong class, chosen by its rank on the clean image."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor

from spillover.attacks.objectives import margin, own_score
from spillover.attacks.parts import Objective, Probe, State
from spillover.support.errors import InputError


@dataclass(frozen=True)
class _AgainstRival(Objective):
    rival: Annotated[int, Field(ge=0, le=1000)] = 0
    """1 is the nearest wrong class on the clean image, and 0 whichever is nearest at each step."""

    def prepare(self, probe: Probe, state: State) -> None:
        if self.rival and not state.targeted:
            logits = probe.logits(state.clean).scatter(1, state.labels[:, None], -float("inf"))
            if self.rival >= logits.shape[1]:
                raise InputError(f"rival={self.rival} needs more than {logits.shape[1]} classes.")
            state.memory[self.name] = logits.topk(self.rival).indices[:, -1]

    def __call__(self, logits: Tensor, labels: Tensor, targeted: bool) -> Tensor:
        return -margin(logits, labels, targeted) / self._scale(logits, aimed=targeted)

    def losses(self, logits: Tensor, image: Tensor, state: State) -> Tensor:
        if self.name not in state.memory:
            return super().losses(logits, image, state)
        rivals, labels = state.memory[self.name][image], state.labels[image]
        return (own_score(logits, rivals) - own_score(logits, labels)) / self._scale(logits, True)

    @abstractmethod
    def _scale(self, logits: Tensor, aimed: bool) -> Tensor | float: ...


@dataclass(frozen=True)
class Margin(_AgainstRival):
    """z_rival − z_y. Example: `apgd+margin:rival=2`."""

    def _scale(self, logits: Tensor, aimed: bool) -> float:
        return 1.0


@dataclass(frozen=True)
class DLR(_AgainstRival):
    """(z_rival − z_y) / (z₁ − z₃), by the sorted logits; toward a fixed rival, z₁ − (z₃ + z₄) / 2.

    No scaling of the logits flattens it. With fewer than four classes, it is the plain margin.
    Example: `apgd+dlr:rival=1`.

    Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
    Parameter-free Attacks".
    """

    def _scale(self, logits: Tensor, aimed: bool) -> Tensor | float:
        if logits.shape[1] < 4:
            return 1.0
        first, _, third, fourth = logits.topk(4).values.T
        return first - ((third + fourth) / 2 if aimed else third) + 1e-12  # type: ignore[no-any-return]
