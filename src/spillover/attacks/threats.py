"""Threat models: what an attacker may change, and how that survives rounding to 8 bits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from spillover.randomness import Draws
from spillover.tensors import each_image, unit_mean


@dataclass(frozen=True)
class Threat(ABC):
    """A ball of radius `eps` around each image, within [0, 1]."""

    eps: float

    @abstractmethod
    def steepest(self, direction: Tensor) -> Tensor:
        """The step of norm 1 that gains most along `direction`."""

    @abstractmethod
    def per_pixel(self, length: float, images: Tensor) -> float:
        """How far each value moves in an evenly spread step of this length."""

    @abstractmethod
    def random_change(self, images: Tensor, draws: Draws) -> Tensor:
        """A change drawn uniformly from the ball."""

    @abstractmethod
    def _confine(self, change: Tensor) -> Tensor: ...

    @abstractmethod
    def _round(self, levels: Tensor) -> Tensor:
        """A change, counted in 8-bit levels, as whole levels that stay inside the ball."""

    def channels(self, images: Tensor) -> int:
        """How many channels may change apart from each other."""
        return images.shape[1]

    def allowed(self, direction: Tensor) -> Tensor:
        """The part of a direction that a change can follow."""
        return direction

    def project(self, images: Tensor, clean: Tensor) -> Tensor:
        return (clean + self._confine(images - clean)).clamp_(0, 1)

    def quantise(self, images: Tensor, clean: Tensor) -> Tensor:
        """The uint8 images nearest to `images` within the budget of 8-bit `clean` ones."""
        change = self._round((self.project(images, clean) - clean) * 255)
        return ((clean * 255).round_() + change).clamp_(0, 255).to(torch.uint8)


class Linf(Threat):
    """No value moves by more than `eps`."""

    def steepest(self, direction: Tensor) -> Tensor:
        return direction.sign()

    def per_pixel(self, length: float, images: Tensor) -> float:
        return length

    def random_change(self, images: Tensor, draws: Draws) -> Tensor:
        return draws.uniform(*images.shape[1:], low=-self.eps, high=self.eps)

    def _confine(self, change: Tensor) -> Tensor:
        return change.clamp(-self.eps, self.eps)

    def _round(self, levels: Tensor) -> Tensor:
        most = math.floor(self.eps * 255 + 1e-6)
        return levels.round().clamp_(-most, most)


class L2(Threat):
    """The change to the whole image has a Euclidean length of at most `eps`."""

    def steepest(self, direction: Tensor) -> Tensor:
        # Scaled first, since the squares of a faint gradient underflow.
        direction = unit_mean(direction)
        return direction / _length(direction).clamp_min(1)

    def per_pixel(self, length: float, images: Tensor) -> float:
        return length / math.sqrt(images[0].numel())

    def random_change(self, images: Tensor, draws: Draws) -> Tensor:
        radius = self.eps * draws.uniform() ** (1 / images[0].numel())
        return self.steepest(draws.normal(*images.shape[1:])) * each_image(radius, images)

    def _confine(self, change: Tensor) -> Tensor:
        return change * (self.eps / _length(change)).clamp_max(1)

    def _round(self, levels: Tensor) -> Tensor:
        """Round up the values with the largest remainders, for as long as the length allows.

        Plain rounding would leave the ball, or erase a change that is spread thinly.
        """
        sizes = levels.flatten(1).abs().cpu().double()
        whole = (sizes + 1e-3).floor()
        room = sizes.square().sum(1, keepdim=True).round().clamp_max((self.eps * 255) ** 2)
        whole = whole.where(whole.square().sum(1, keepdim=True) <= room, sizes.floor())
        remainders, order = (sizes - whole).sort(dim=1, descending=True, stable=True)
        costs = (2 * whole.gather(1, order) + 1).cumsum(1)
        affordable = (costs <= room - whole.square().sum(1, keepdim=True)) & (remainders > 1e-3)
        whole.scatter_add_(1, order, affordable.double())
        return whole.to(levels.dtype).to(levels.device).view(levels.shape) * levels.sign()


@dataclass(frozen=True)
class Grey(Threat):
    """`ball` in the one channel of grey images, which a batch repeats three times."""

    ball: Threat

    def channels(self, images: Tensor) -> int:
        return 1

    def allowed(self, direction: Tensor) -> Tensor:
        return _in_one_channel(lambda channel: channel, direction)

    def steepest(self, direction: Tensor) -> Tensor:
        return _in_one_channel(self.ball.steepest, direction)

    def per_pixel(self, length: float, images: Tensor) -> float:
        return self.ball.per_pixel(length, images[:, :1])

    def random_change(self, images: Tensor, draws: Draws) -> Tensor:
        return _in_one_channel(lambda channel: self.ball.random_change(channel, draws), images)

    def _confine(self, change: Tensor) -> Tensor:
        return _in_one_channel(self.ball._confine, change)

    def _round(self, levels: Tensor) -> Tensor:
        return _in_one_channel(self.ball._round, levels)


def _in_one_channel(change: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return change(images.mean(1, keepdim=True)).repeat(1, images.shape[1], 1, 1)


def _length(change: Tensor) -> Tensor:
    return each_image(change.flatten(1).square().sum(1).sqrt(), change)


THREATS: dict[str, type[Threat]] = {"linf": Linf, "l2": L2}


def threat_for(norm: str, eps: float, *, grey: bool) -> Threat:
    ball = THREATS[norm](eps)
    return Grey(eps, ball) if grey else ball
