"""Operator-perturbation sampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor

from spillover.attacks.limits import Copies
from spillover.attacks.parts import Rows, View
from spillover.attacks.views.resizing import diversify
from spillover.support.geometry import look_up, pixel_grid, sample, turned
from spillover.support.randomness import Draws
from spillover.support.tensors import each_image

Operator = Callable[[Tensor, Tensor, Draws], Tensor]
_SHORTEST_CHAIN, _LONGEST_CHAIN = 2, 4
_RADII, _RADIUS_GAP = 6, 0.5
# Turns by 45° and 90° land midway between pixels, where a device's rounding would choose.
_NUDGE = 1e-4


def _keep(images: Tensor, amounts: Tensor, draws: Draws) -> Tensor:
    return images


def _flip(axis: int, images: Tensor, amounts: Tensor, draws: Draws) -> Tensor:
    return images.flip(axis)


def _roll(axis: int, images: Tensor, amounts: Tensor, draws: Draws) -> Tensor:
    places, side = list(pixel_grid(images)), images.shape[axis]
    places[axis - 2] = (places[axis - 2] - draws.integers(side).view(-1, 1, 1)) % side
    return look_up(images, *places)


def _rotate(images: Tensor, degrees: Tensor, draws: Draws) -> Tensor:
    (ys, xs), (down, across) = pixel_grid(images), ((side - 1) / 2 for side in images.shape[2:])
    ys, xs = turned(ys - down, xs - across, degrees.deg2rad().view(-1, 1, 1))
    return sample(images, ys + (down + _NUDGE), xs + (across + _NUDGE), mode="nearest")


def _divide(images: Tensor, divisors: Tensor, draws: Draws) -> Tensor:
    return images / each_image(divisors, images)


def _resize(images: Tensor, rates: Tensor, draws: Draws) -> Tensor:
    return diversify(images, rates.float(), draws, fill=0, interpolation="bilinear")


# Each kind of operator, with its amounts.
OPERATORS: dict[Operator, tuple[float, ...]] = {
    _keep: (1,),
    **{partial(move, axis): (1,) for move in (_flip, _roll) for axis in (2, 3)},
    _rotate: (5, -5, 15, -15, 45, -45, 90, -90, 180),
    _divide: tuple(range(2, 9)),
    _resize: tuple(tenths / 10 for tenths in range(11, 30, 2)),
}


def operate(images: Tensor, choices: Tensor, draws: Draws) -> Tensor:
    """Each row through the operator and amount of its number, or through none for −1."""
    first = 0
    for operator, amounts in OPERATORS.items():
        place, first = choices - first, first + len(amounts)
        chosen = (place >= 0) & (place < len(amounts))
        each = _table(amounts, images.device, images.dtype)[place.clamp(0, len(amounts) - 1)]
        if not images.is_cpu:
            # Picking out the rows would make a GPU wait.
            images = operator(images, each, draws[:]).where(each_image(chosen, images), images)
        elif len(rows := chosen.nonzero().flatten()):
            done = operator(images.index_select(0, rows), each[rows], draws[rows])
            images = images.index_copy(0, rows, done)
    return images


@lru_cache(maxsize=32)
def _table(amounts: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(amounts, dtype=dtype, device=device)


@dataclass(frozen=True)
class OPS(View):
    """The image itself, and `samples` noisy copies that each go through 2 to 4 random operators.

    Every `chains` copies share a uniform noise. Each step takes its noises from a bank that is
    drawn once an image, and holds as many at each radius of 0.5ε, ε, …, 3ε. Operators are the
    identity, flips, rolls, nearest rotations, division by 2 to 8, and bilinear DIM at rates from
    1.1 to 2.9, all on black. It takes `samples` + 1 passes a step.

    Guo et al., "Boosting Adversarial Transferability through Augmentation in Hypothesis Space".
    """

    samples: Copies = 200
    chains: Copies = 20

    @property
    def copies(self) -> int:
        return self.samples + 1

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        changed, draws = rows.copy > 0, rows.draws
        images = images + self._noise(images, rows) * each_image(changed, images)
        length = _SHORTEST_CHAIN + draws.integers(_LONGEST_CHAIN - _SHORTEST_CHAIN + 1)
        for link in range(_LONGEST_CHAIN):
            choices = draws.integers(sum(map(len, OPERATORS.values())))
            choices = choices.where(changed & (link < length), -1)
            images = operate(images, choices, draws.fork("link", link))
        return images

    def _noise(self, images: Tensor, rows: Rows) -> Tensor:
        bank = _RADII * math.ceil(self.samples / self.chains)
        shuffled = rows.shared_draws[:].uniform(bank).argsort(dim=1, stable=True)
        number = shuffled.gather(1, (rows.copy[:, None] - 1).clamp_min(0) // self.chains)[:, 0]
        radius = (1 + number % _RADII) * _RADIUS_GAP * rows.state.pixel_eps
        draws = rows.state.draws[rows.image].fork(self.name, "noise", copy=number)
        return each_image(radius, images) * draws.uniform(*images.shape[1:], low=-1)
