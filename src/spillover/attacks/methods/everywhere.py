"""Everywhere, for targeted attacks: CFM on the whole image, and on some of its cells alone.

Zeng et al., "Everywhere Attack: Attacking Locally and Globally to Boost Targeted Transferability".
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from timm.data import IMAGENET_DEFAULT_MEAN
from torch import Tensor

from spillover.attacks.objectives import LogitLoss
from spillover.attacks.parts import Probe, Rows, State, View
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.taps.mixing import CFM
from spillover.attacks.updates import TIM, Momentum
from spillover.attacks.views.resizing import DIM
from spillover.support.errors import InputError
from spillover.support.geometry import cell_numbers
from spillover.support.tensors import each_image

_WHOLE = -1


@dataclass(frozen=True)
class Cells(View):
    """The image, and `cells` of its `grid` × `grid`, each alone on ImageNet's mean colour.

    They are drawn anew for each step, and each is a pass.
    """

    cells: Annotated[int, Field(ge=1, le=256)] = 4
    grid: Annotated[int, Field(ge=2, le=16)] = 3

    def __post_init__(self) -> None:
        if self.cells > self.grid**2:
            raise InputError(f"A grid of {self.grid} has {self.grid**2} cells. Ask for no more.")

    @property
    def copies(self) -> int:
        return self.cells + 1

    def refresh(self, probe: Probe, state: State) -> None:
        order = state.fresh_draws(self.name).uniform(self.grid**2).argsort(dim=1, stable=True)
        state.memory[self.name] = self, F.pad(order[:, : self.cells], (1, 0), value=_WHOLE)

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        _, chosen = rows.state.memory[self.name]
        rows.scratch[self.name] = rows.image * self.copies + rows.copy
        return self.alone(images, chosen[rows.image, rows.copy])

    def alone(self, images: Tensor, cell: Tensor) -> Tensor:
        numbers = cell_numbers(images, self.grid)
        cell = each_image(cell, images)
        shown = (numbers == cell) | (cell == _WHOLE)
        return images.where(shown, _mean_colour(images.device, images.dtype))


@lru_cache(maxsize=8)
def _mean_colour(device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(IMAGENET_DEFAULT_MEAN, dtype=dtype, device=device).view(3, 1, 1)


@dataclass(frozen=True)
class CellCFM(CFM, name="cfm"):
    """CFM in which a cell takes the features of the partner's same cell. It follows `Cells`."""

    def partners(self, state: State) -> Tensor:
        view, chosen = state.memory[Cells.name]
        partners = super().partners(state).repeat_interleave(view.copies, 0)
        cells: Tensor = view.alone(partners, chosen.flatten())
        return cells

    def partner_of(self, rows: Rows) -> Tensor:
        places: Tensor = rows.scratch[Cells.name]
        return places.repeat_interleave(len(rows.image) // len(places))


everywhere = Recipe(
    (Cells(), CellCFM(), DIM(p=0.7, background="black"), TIM(kernel=5), LogitLoss(), Momentum()),
    Schedule(steps=300, relative_step=1 / 10),
)
