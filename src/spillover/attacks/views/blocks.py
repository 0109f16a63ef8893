"""Views that treat the parts of an image differently."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from spillover.attacks.limits import Copies
from spillover.attacks.parts import Rows, View
from spillover.support.errors import InputError
from spillover.support.geometry import cell_numbers, look_up, pixel_grid, sample, turned
from spillover.support.randomness import Draws
from spillover.support.specs import Count, NonNegative

_CUTS = 3
_OPERATIONS = range(7)
_ROLL_DOWN, _ROLL_ACROSS, _FLIP_DOWN, _FLIP_ACROSS, _HALF_TURN, _SCALE, _NOISE = _OPERATIONS


@dataclass(frozen=True)
class SIA(View):
    """Copies cut at random into 3×3 blocks, with one random operation on each block.

    That is a roll or a flip on either axis, a half turn, scaling by U(0, 1), or U(±`noise`). Each
    copy is a pass a step.

    Wang et al., "Structure Invariant Transformation for better Adversarial Transferability".
    """

    copies: Copies = 20
    noise: NonNegative = 16 / 255

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        draws, (ys, xs) = rows.draws, pixel_grid(images)
        bands = [_random_bands(side, draws) for side in images.shape[2:]]
        down, across = [b[:, :, None] for b in bands[0]], [b[:, None, :] for b in bands[1]]
        block = down[0] * _CUTS + across[0]

        def for_each_block() -> Tensor:
            return draws.uniform(_CUTS**2).gather(1, block.flatten(1)).view(block.shape)

        operation, amount = (for_each_block() * len(_OPERATIONS)).long(), for_each_block()

        def source(places: Tensor, band: list[Tensor], roll: int, flip: int) -> Tensor:
            _, start, length = band
            rolled = start + (places - start - (amount * length).long()) % length
            flips = (operation == flip) | (operation == _HALF_TURN)
            mirrored = 2 * start + length - 1 - places
            return rolled.where(operation == roll, mirrored.where(flips, places))

        ys = source(ys, down, _ROLL_DOWN, _FLIP_DOWN)
        moved = look_up(images, ys, source(xs, across, _ROLL_ACROSS, _FLIP_ACROSS))
        noise = draws.uniform(*images.shape[1:], low=-self.noise, high=self.noise)
        scale = amount.where(operation == _SCALE, 1)
        return moved * scale[:, None] + noise * (operation == _NOISE)[:, None]


def _random_bands(side: int, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    """For each place along an axis with two random cuts: its band's number, start and length."""
    first, second = 1 + draws.integers(side - 1), 1 + draws.integers(side - 2)
    edges = torch.stack([0 * first, first, second + (second >= first), 0 * first + side], 1)
    return _bands(edges.clamp(0, side).sort(1).values, side)


def _bands(edges: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    band = (torch.arange(side, device=edges.device)[:, None] >= edges[:, None, 1:]).sum(2)
    return band, edges.gather(1, band), edges.diff().gather(1, band)


@dataclass(frozen=True)
class BSR(View):
    """Copies cut into 3 shuffled strips along a random axis, with widths in proportion to U(1, 2).

    Each strip is rotated by U(±`degrees`) on black, then cut and shuffled along the other axis.
    Each copy is a pass a step.

    Wang et al., "Boosting Adversarial Transferability by Block Shuffle and Rotation".
    """

    copies: Copies = 20
    degrees: Annotated[NonNegative, Field(le=180)] = 24.0

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        upright, size = rows.draws.uniform(1, 1) < 0.5, images.shape[2:]
        # Both ways for every row, since choosing rows would make a GPU wait. A square has one.
        ways = {way: self._sources(way, rows.draws.fork("strips")) for way in {size, size[::-1]}}
        columns, lines, shown = (each.mT for each in ways[size[::-1]])
        pairs = zip((lines, columns, shown), ways[size], strict=True)
        ys, xs, inside = (turned_over.where(upright, level) for turned_over, level in pairs)
        return sample(images, ys, xs) * inside[:, None]

    def _sources(self, size: torch.Size, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """With level strips: each pixel's old row and column, and whether that is in its strip."""
        height, width = size
        strip, top, thickness, ys = _shuffled(height, draws)
        across = torch.stack([_shuffled(width, draws)[3] for _ in range(_CUTS)], 1)
        xs = across.gather(1, strip[:, :, None].expand(-1, -1, width))
        limit = math.radians(self.degrees)
        angle = draws.uniform(_CUTS, low=-limit, high=limit).gather(1, strip)[:, :, None]
        middle, centre = (top + (thickness - 1) / 2)[:, :, None], (width - 1) / 2
        ys, xs = turned(ys[:, :, None] - middle, xs - centre, angle)
        return ys + middle, xs + centre, ys.abs() <= thickness[:, :, None] / 2


def _shuffled(side: int, draws: Draws) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each place on a shuffled axis: its strip's slot, old start and length; its old place."""
    shares = draws.uniform(_CUTS, low=1, high=2).cumsum(1)
    edges = F.pad((side * shares / shares[:, -1:]).round().long(), (1, 0))
    order = draws.uniform(_CUTS).argsort(1)
    moved = F.pad(edges.diff().gather(1, order).cumsum(1), (1, 0))
    slot, start, length = _bands(moved, side)
    origin = edges.gather(1, order).gather(1, slot)
    return slot, origin, length, origin + torch.arange(side, device=edges.device) - start


@dataclass(frozen=True)
class PatchOut(View, name="patch-out"):
    """Only `patches` random cells of a `grid` × `grid` show the perturbation, as in PNA."""

    patches: Count = 130
    grid: Annotated[int, Field(ge=1, le=256)] = 14

    moves_pixels = False
    order = -1

    def __post_init__(self) -> None:
        if self.patches > self.grid**2:
            raise InputError(f"A grid of {self.grid} has {self.grid**2} patches. Ask for no more.")

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        cell = cell_numbers(images, self.grid)
        chosen = rows.draws.uniform(self.grid**2).argsort(dim=1, stable=True) < self.patches
        return images.where(chosen[:, cell], rows.state.clean[rows.image])
