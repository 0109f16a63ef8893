"""S4ST, for targeted attacks: one change of colour, then blocks that are scaled apart.

Liu et al., "S4ST: A Strong, Self-transferable, faSt, and Simple Scale Transformation for
Transferable Targeted Attack".
"""

from dataclasses import dataclass

from torch import Tensor

from spillover.attacks.objectives import CrossEntropy
from spillover.attacks.parts import Objective
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.updates import TIM, Momentum
from spillover.attacks.views.colour import Recolour
from spillover.attacks.views.windows import BlockScale

_SMALLEST_GAP = 1e-6


@dataclass(frozen=True)
class GapCrossEntropy(Objective, name="gap-ce"):
    """The cross-entropy of the logits divided by the detached gap between the top two."""

    def __call__(self, logits: Tensor, labels: Tensor, targeted: bool) -> Tensor:
        first, second = logits.detach().topk(2).values.split(1, 1)
        return CrossEntropy()(logits / (first - second).clamp_min(_SMALLEST_GAP), labels, targeted)


s4st = Recipe(
    (Recolour(), BlockScale(), GapCrossEntropy(), TIM(kernel=5), Momentum()),
    Schedule(steps=900, relative_step=1 / 8),
)
