"""Operator-perturbation sampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from spillover.attacks.parts import Rows, View
from spillover.attacks.views.geometry import look_up, pixel_grid, sample, turned
from spillover.attacks.views.resizing import diversify
from spillover.randomness import Draws
from spillover.specs import Count
from spillover.tensors import each_image

Operator = Callable[[Tensor, Draws], Tensor]
_SHORTEST_CHAIN, _LONGEST_CHAIN = 2, 4
_RADII, _RADIUS_GAP = 6, 0.5


def _flip(axis: int, images: Tensor, draws: Draws) -> Tensor:
    return images.flip(axis)


def _roll(axis: int, images: Tensor, draws: Draws) -> Tensor:
    places, side = list(pixel_grid(images)), images.shape[axis]
    places[axis - 2] = (places[axis - 2] - draws.integers(side).view(-1, 1, 1)) % side
    return look_up(images, *places)


def _rotate(degrees: int, images: Tensor, draws: Draws) -> Tensor:
    (ys, xs), (down, across) = pixel_grid(images), ((side - 1) / 2 for side in images.shape[2:])
    angle = images.new_full((len(images), 1, 1), math.radians(degrees))
    ys, xs = turned(ys - down, xs - across, angle)
    return sample(images, ys + down, xs + across)


def _divide(divisor: int, images: Tensor, draws: Draws) -> Tensor:
    return images / divisor


def _resize(rate: float, images: Tensor, draws: Draws) -> Tensor:
    return diversify(images, rate, draws, fill=0)


OPERATORS: tuple[Operator, ...] = (
    *(partial(move, axis) for move in (_flip, _roll) for axis in (2, 3)),
    *(partial(_rotate, degrees) for degrees in (5, -5, 15, -15, 45, -45, 90, -90, 180)),
    *(partial(_divide, divisor) for divisor in range(2, 9)),
    *(partial(_resize, tenths / 10) for tenths in range(11, 30, 2)),
)


@dataclass(frozen=True)
class OPS(View):
    """The image itself, and `samples` noisy copies that each go through 2 to 4 random operators.

    Every `chains` copies share a uniform noise, whose radius is one of 0.5ε, ε, …, 3ε. Operators
    are flips, rolls, rotations, division by 2 to 8, and DIM at rates from 1.1 to 2.9, all on black.
    It takes `samples` + 1 passes a step.

    Guo et al., "Boosting Adversarial Transferability through Augmentation in Hypothesis Space".
    """

    samples: Count = 200
    chains: Count = 20

    @property
    def copies(self) -> int:
        return self.samples + 1

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        changed, draws = rows.copy > 0, rows.draws
        noises = rows.shared_draws.fork("noise", copy=(rows.copy - 1) // self.chains)
        radius = (1 + noises.integers(_RADII)) * _RADIUS_GAP * rows.state.pixel_eps * changed
        images = images + each_image(radius, images) * noises.uniform(*images.shape[1:], low=-1)
        length = _SHORTEST_CHAIN + draws.integers(_LONGEST_CHAIN - _SHORTEST_CHAIN + 1)
        for link in range(_LONGEST_CHAIN):
            choices = draws.integers(len(OPERATORS)).where(changed & (link < length), -1)
            for choice in choices[choices >= 0].unique().tolist():
                some = choices == choice
                done = OPERATORS[choice](images[some], draws[some].fork("link", link))
                images = images.index_put((some,), done)
        return images
