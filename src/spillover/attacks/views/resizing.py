"""Views that shrink the image and put it somewhere on a plain background."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from spillover.attacks.parts import Rows, View
from spillover.attacks.views.geometry import LEVELS, Background
from spillover.randomness import Draws
from spillover.specs import Number, Probability
from spillover.tensors import each_image

Rate = Annotated[Number, Field(gt=1, le=8)]


@dataclass(frozen=True)
class DIM(View):
    """With probability p: enlarge by 1 to `rate`, pad at a random offset, and shrink back.

    Xie et al., "Improving Transferability of Adversarial Examples with Input Diversity".
    Example: `dim:p=0.7`.
    """

    p: Probability = 0.5
    rate: Rate = 1.1
    background: Background = "grey"

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        applied = rows.draws.uniform() < self.p
        changed = diversify(images, self.rate, rows.draws, LEVELS[self.background])
        return changed.where(each_image(applied, images), images)


def diversify(images: Tensor, rate: Tensor | float, draws: Draws, fill: float) -> Tensor:
    """DIM's three stages. Both resizes take the nearest pixel, so they are one lookup an axis.

    An axis at a time, no more than two gradients meet in a pixel, so their order cannot matter.
    """
    growth = draws.uniform()
    for axis, side in enumerate(images.shape[2:], 2):
        padded = torch.as_tensor(side * rate, device=images.device).round().long()
        padded = padded.clamp_min(side + 1)
        enlarged = side + (growth * (padded - side)).long()
        offset = draws.integers(padded - enlarged + 1)
        position = torch.arange(side, device=images.device)[:, None] * padded // side - offset
        shape = (-1, 1, side, 1) if axis == 2 else (-1, 1, 1, side)
        source = (position * side // enlarged).T.reshape(shape)
        moved = images.gather(axis, source.clamp(0, side - 1).expand_as(images))
        images = moved.where((source >= 0) & (source < side), fill)
    return images
