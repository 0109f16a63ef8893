"""Steps in the shape that changes histograms of gradients most."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from spillover.attacks.parts import State, Update
from spillover.support.geometry import pixel_grid, sample

_WINDOW = 7


@dataclass(frozen=True)
class Ripple(Update):
    """Grey ripples, four pixels long, whose crests run across the image's own edges.

    The mean of the gradient's channels is summed along each edge's normal, `reach` pixels each way.
    `sharpness` rounds of g ← g − mean(g two pixels away) then keep the waves to which central
    differences respond most. Example: `ripple:sharpness=4`.
    """

    reach: Annotated[int, Field(ge=0, le=32)] = 3
    sharpness: Annotated[int, Field(ge=0, le=32)] = 8

    def __call__(self, direction: Tensor, state: State) -> Tensor:
        grey, (ys, xs) = direction.mean(1, keepdim=True), pixel_grid(direction)
        normal = _normals(state.clean.mean(1, keepdim=True))[:, 0]
        places = range(-self.reach, self.reach + 1)
        smeared = [sample(grey, ys + at * normal.sin(), xs + at * normal.cos()) for at in places]
        waves = torch.stack(smeared).sum(0)
        for _ in range(self.sharpness):
            wide = F.pad(waves, (2, 2, 2, 2))
            above_and_below = wide[..., 4:, 2:-2] + wide[..., :-4, 2:-2]
            waves = waves - (above_and_below + wide[..., 2:-2, 4:] + wide[..., 2:-2, :-4]) / 4
        return waves.expand_as(direction)


def _normals(grey: Tensor) -> Tensor:
    """The angle along which each pixel's surroundings change most, by the structure tensor."""
    down, across = torch.gradient(grey, dim=(2, 3))
    mixed, spread = (
        F.avg_pool2d(each, _WINDOW, 1, _WINDOW // 2)
        for each in (2 * across * down, across * across - down * down)
    )
    return torch.atan2(mixed, spread) / 2
