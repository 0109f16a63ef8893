"""The changes that the Square attack proposes, under L∞ and under L2."""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.support.randomness import Draws
from spillover.support.tensors import each_image

_TILES = 5
_TINY = 1e-12


@dataclass(frozen=True)
class Flat:
    eps: float

    def first(self, draws: Draws, channels: int, images: Tensor) -> Tensor:
        stripes = draws.signs(channels, 1, images.shape[3]).to(images) * self.eps
        return stripes.repeat(1, 1, images.shape[2], 1)

    def next(self, changes: Tensor, side: int, draws: Draws) -> Tensor:
        inside, _, _ = _square(changes, side, draws)
        colour = draws.signs(changes.shape[1], 1, 1).to(changes) * self.eps
        # A square that has this colour already would waste the query.
        same = ((changes == colour) | ~inside).flatten(1).all(1)
        return colour.where(~each_image(same, colour), -colour).where(inside, changes)


@dataclass(frozen=True)
class Bumps:
    eps: float

    def first(self, draws: Draws, channels: int, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        side = max(min(height, width) // _TILES, 1)
        signs = draws.signs(channels, height // side, width // side).to(images)
        tiled = torch.kron(signs, _bump(side).to(images)[None, None])
        return self._on_the_edge(F.pad(tiled, (0, width % side, 0, height % side)))

    def next(self, changes: Tensor, side: int, draws: Draws) -> Tensor:
        side = min(max(side, 3) | 1, *changes.shape[2:])
        inside, down, across = _square(changes, side, draws)
        emptied = inside | _square(changes, side, draws)[0]
        bump = _bump(side).to(changes)
        down, across = down.clamp(0, side - 1)[:, :, None], across.clamp(0, side - 1)[:, None]
        turned = each_image(draws.uniform() < 0.5, down)
        drawn = bump[down, across].where(turned, bump[across, down])[:, None]
        old = changes * inside
        new = draws.signs(changes.shape[1], 1, 1) * drawn * inside + old / _sizes(old)
        return self._on_the_edge(changes * ~emptied + new * _sizes(changes * emptied) / _sizes(new))

    def _on_the_edge(self, changes: Tensor) -> Tensor:
        return changes * self.eps / _sizes(changes).square().sum(1, keepdim=True).sqrt()


def _square(images: Tensor, side: int, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    """A random square's mask, and each row's and each column's place from its corner."""
    down, across = (
        torch.arange(length, device=images.device) - draws.integers(length - side + 1)[:, None]
        for length in images.shape[2:]
    )
    rows, columns = ((places >= 0) & (places < side) for places in (down, across))
    return rows[:, None, :, None] & columns[:, None, None], down, across


def _sizes(changes: Tensor) -> Tensor:
    """Of each channel."""
    return changes.square().sum((2, 3), keepdim=True).sqrt().clamp_min(_TINY)


@lru_cache(maxsize=32)
def _bump(side: int) -> Tensor:
    """A peak above a pit, each made of nested rectangles, with a length of 1."""

    def peak(height: int) -> Tensor:
        down, across = ((torch.arange(length) - length // 2).abs() for length in (height, side))
        weights = 1 / torch.arange(1.0, side // 2 + 2).square()
        shape = weights.flip(0).cumsum(0).flip(0)[torch.maximum(down[:, None], across)]
        return shape / shape.norm().clamp_min(_TINY)  # type: ignore[no-any-return]

    both = torch.cat([peak(side // 2), -peak(side - side // 2)])
    return both / both.norm()  # type: ignore[no-any-return]
