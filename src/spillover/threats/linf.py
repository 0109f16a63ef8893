"""The L∞ ball."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from spillover.threats.base import Threat

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from spillover.support.randomness import Draws


class Linf(Threat):
    """No value moves by more than `eps`."""

    label = "L∞"
    each_pixel = True

    @staticmethod
    def size(change: NDArray[Any]) -> float:
        return max(abs(float(change.min())), abs(float(change.max())))

    def lengths(self, changes: Tensor) -> Tensor:
        return changes.flatten(1).abs().amax(1)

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
