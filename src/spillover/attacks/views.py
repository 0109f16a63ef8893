"""Input transformations.

Their authors work with pixels in [−1, 1], so padding and scaling go toward mid-grey. Most ports go
toward black, which `background=black` gives.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from spillover.attacks.parts import Rows, View
from spillover.specs import Count, NonNegative, Number, Probability
from spillover.tensors import each_image

Background = Literal["grey", "black"]
_LEVELS = {"grey": 0.5, "black": 0.0}


@dataclass(frozen=True)
class DIM(View):
    """With probability p: enlarge by 1 to `rate`, pad at a random offset, and shrink back.

    Xie et al., "Improving Transferability of Adversarial Examples with Input Diversity".
    Example: `dim:p=0.7`.
    """

    p: Probability = 0.5
    rate: Annotated[Number, Field(gt=1, le=8)] = 1.1
    background: Background = "grey"

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        applied = rows.draws.uniform()[:, None] < self.p
        growth = rows.draws.uniform()[:, None]
        # Both resizes take the nearest pixel, so the three stages are one lookup along each axis.
        sources, insides = [], []
        for side in images.shape[2:]:
            padded = max(round(side * self.rate), side + 1)
            enlarged = side + (growth * (padded - side)).long()
            offset = rows.draws.integers((padded - enlarged)[:, 0] + 1)[:, None]
            pixel = torch.arange(side, device=images.device)
            position = pixel * padded // side - offset
            sources.append((position * side // enlarged).clamp(0, side - 1).where(applied, pixel))
            insides.append(((position >= 0) & (position < enlarged)) | ~applied)
        source = sources[0][:, :, None] * images.shape[3] + sources[1][:, None, :]
        lookup = source.flatten(1)[:, None].expand(-1, images.shape[1], -1)
        moved = images.flatten(2).gather(2, lookup).view(images.shape)
        inside = insides[0][:, None, :, None] & insides[1][:, None, None, :]
        return moved.where(inside, _LEVELS[self.background])


@dataclass(frozen=True)
class SIM(View):
    """Copies with their contrast scaled by 1/2^i, for i from 0 to `scales` − 1.

    Lin et al., "Nesterov Accelerated Gradient and Scale Invariance for Adversarial Attacks".
    Example: `sim:scales=3`.
    """

    scales: Count = 5
    background: Background = "grey"

    @property
    def copies(self) -> int:
        return self.scales

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        centre = _LEVELS[self.background]
        return centre + (images - centre) * each_image(0.5 ** (rows.copy % self.scales), images)


@dataclass(frozen=True)
class Admix(SIM):
    """SIM on x + ηx′, unclipped, for `partners` images x′ of other classes from the pool.

    Wang et al., "Admix: Enhancing the Transferability of Adversarial Attacks".
    Example: `admix:partners=2,eta=0.1`.
    """

    partners: Count = 3
    eta: NonNegative = 0.2

    @property
    def copies(self) -> int:
        return self.partners * self.scales

    @property
    def needs_pool(self) -> bool:
        return True

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        pool = rows.state.pool
        assert pool is not None
        lots = rows.shared_draws.fork(copy=rows.copy // self.scales).uniform(len(pool.labels))
        # An image of the same class wins only where the pool holds no other.
        chosen = (lots + (pool.labels != rows.labels[:, None])).argmax(1)
        partners = pool.images[chosen] - _LEVELS[self.background]
        return super().__call__(images + self.eta * partners, rows)
