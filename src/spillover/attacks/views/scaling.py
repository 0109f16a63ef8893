"""Views that scale the image's contrast.

Their authors work with pixels in [−1, 1], so scaling goes toward mid-grey. Most ports go toward
black, which `background=black` gives.
"""

from dataclasses import dataclass

from torch import Tensor

from spillover.attacks.limits import Copies
from spillover.attacks.parts import Rows, View
from spillover.support.geometry import LEVELS, Background
from spillover.support.specs import NonNegative
from spillover.support.tensors import each_image


@dataclass(frozen=True)
class SIM(View):
    """Copies with their contrast scaled by 1/2^i, for i from 0 to `scales` − 1.

    Lin et al., "Nesterov Accelerated Gradient and Scale Invariance for Adversarial Attacks".
    Example: `sim:scales=3`.
    """

    scales: Copies = 5
    background: Background = "grey"

    fewest_samples = 2
    moves_pixels = False

    @property
    def sample_setting(self) -> str:
        return "scales"

    @property
    def copies(self) -> int:
        return self.scales

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        centre = LEVELS[self.background]
        return centre + (images - centre) * each_image(0.5 ** (rows.copy % self.scales), images)


@dataclass(frozen=True)
class Admix(SIM):
    """SIM on x + ηx′, unclipped, for `partners` images x′ of other classes from the pool.

    Wang et al., "Admix: Enhancing the Transferability of Adversarial Attacks".
    Example: `admix:partners=2,eta=0.1`.
    """

    partners: Copies = 3
    eta: NonNegative = 0.2

    fewest_samples = 1

    @property
    def sample_setting(self) -> str:
        return "partners"

    @property
    def copies(self) -> int:
        return self.partners * self.scales

    @property
    def needs_pool(self) -> bool:
        return True

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        pool = rows.state.pool
        assert pool is not None
        draws = rows.shared_draws.fork(copy=rows.copy // self.scales)
        partners = pool.partners(rows.labels, draws) - LEVELS[self.background]
        return super().__call__(images + self.eta * partners, rows)
