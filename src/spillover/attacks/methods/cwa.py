"""CWA, for ensembles: it seeks a weakness that all the members share.

Chen et al., "Rethinking Model Ensemble in Transfer-based Adversarial Attacks".
"""

from dataclasses import dataclass

from torch import Tensor

from spillover.attacks.parts import Estimator, Gradient, State
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.updates import Momentum
from spillover.support.specs import NonNegative, Positive
from spillover.support.tensors import each_image, mean_size
from spillover.threats.l2 import L2


@dataclass(frozen=True)
class CWA(Estimator):
    """Gives the net move of an inner attack, which takes two passes a member.

    That steps back by `back` · ε against the ensemble's gradient. Then, for each member in turn,
    m ← m + g/‖g‖₂ and x ← clip(x + `inner` · m).
    """

    back: NonNegative = 1 / 15
    inner: Positive = 250.0

    # Outermost, since its points must start from the image itself.
    order = 2

    @property
    def calls(self) -> int:
        return 2

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        threat, momentum = state.threat, state.memory.get(self.name, 0)
        uphill = threat.steepest(threat.allowed(gradient(images)))
        point = threat.project(images - self.back * threat.reach * uphill, state.clean)
        for _ in state.each_member():
            momentum = momentum + L2(1).steepest(threat.allowed(gradient(point)))
            point = threat.project(point + self.inner * momentum, state.clean)
        state.memory[self.name], move = momentum, point - images
        # An image that is held in a corner of the budget does not move, yet its gradient is alive.
        return move.where(each_image(mean_size(move) != 0, move), momentum)


cwa = Recipe((CWA(), Momentum()), Schedule(relative_step=1 / 5))
