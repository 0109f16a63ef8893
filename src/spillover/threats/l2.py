"""The L2 ball."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from spillover.threats.base import Threat

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from spillover.support.randomness import Draws


class L2(Threat):
    """The change to the whole image has a Euclidean length of at most `eps`."""

    label = "L2"

    @staticmethod
    def size(change: NDArray[Any]) -> float:
        values = change.astype(float).ravel()
        return math.sqrt((values * values).sum())

    def lengths(self, changes: Tensor) -> Tensor:
        return _length(changes).flatten()

    def steepest(self, direction: Tensor) -> Tensor:
        from spillover.support.tensors import unit_mean

        # Scaled first, since the squares of a faint gradient underflow.
        direction = unit_mean(direction)
        return direction / _length(direction).clamp_min(1)

    def per_pixel(self, length: float, images: Tensor) -> float:
        return length / math.sqrt(images[0].numel())

    def random_change(self, images: Tensor, draws: Draws) -> Tensor:
        radius = self.eps * draws.uniform() ** (1 / images[0].numel())
        return self.steepest(draws.normal(*images.shape[1:])) * radius.view(-1, 1, 1, 1)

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


def _length(change: Tensor) -> Tensor:
    return change.flatten(1).square().sum(1).sqrt().view(-1, 1, 1, 1)
