"""A square with any values, at a place that the attacker does not choose."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from spillover.support.errors import InputError
from spillover.threats.base import Threat
from spillover.threats.linf import Linf

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from spillover.support.randomness import Draws

# Below this, a change is what float32 arithmetic leaves.
_UNCHANGED = 1e-3 / 255


@dataclass(frozen=True)
class Patch(Threat):
    """The largest square that covers at most the share `eps` of the image."""

    places: Any = field(default=None, repr=False, compare=False)
    """For each image, the positions of the square's pixels among all of its pixels."""

    label = "patch"
    is_ball = False
    symbol = "area"

    @classmethod
    def meaning(cls) -> str:
        return (
            "is the share of the image that a square with any values may cover, at a random place"
        )

    @property
    def reach(self) -> float:
        return 1.0

    @staticmethod
    def size(change: NDArray[Any]) -> float:
        """The share of the image that the smallest square around all changes covers."""
        changed: Any = (abs(change) > _UNCHANGED).any(axis=2)
        spans = (changed.any(axis).nonzero()[0] for axis in (0, 1))
        side = max(int(span[-1] - span[0]) + 1 if len(span) else 0 for span in spans)
        return side**2 / math.prod(change.shape[:2])

    def _side(self, images: Tensor) -> int:
        height, width = images.shape[2:]
        if not (side := math.floor(math.sqrt(self.eps * height * width) + 1e-9)):
            raise InputError(
                f"A patch of {self.eps:g} is less than one of the {height}×{width} pixels. "
                "Give a larger share."
            )
        return min(side, height, width)

    def placed(self, images: Tensor, draws: Draws) -> Patch:
        side, lots = self._side(images), draws.fork("patch")
        return self._at(images, *(lots.integers(length - side + 1) for length in images.shape[2:]))

    def _at(self, images: Tensor, top: Tensor, left: Tensor) -> Patch:
        steps = top.new_ones(self._side(images)).cumsum(0) - 1
        rows, columns = top[:, None] + steps, left[:, None] + steps
        return replace(
            self, places=(rows[:, :, None] * images.shape[3] + columns[:, None]).flatten(1)
        )

    def _on_most_of(self, change: Tensor) -> Patch:
        from torch.nn.functional import avg_pool2d

        sums = avg_pool2d(change.abs().sum(1, keepdim=True), self._side(change), stride=1)
        best, across = sums.flatten(1).argmax(1), sums.shape[3]
        return self._at(change, best // across, best % across)

    def _index(self, images: Tensor, rows: Any = slice(None)) -> Any:
        return self.places[rows, None].expand(-1, images.shape[1], -1)

    def allowed(self, direction: Tensor) -> Tensor:
        if self.places is None:
            return self._on_most_of(direction).allowed(direction)
        flat, index = direction.flatten(2), self._index(direction)
        return (
            flat.new_zeros(flat.shape)
            .scatter_(2, index, flat.gather(2, index))
            .view(direction.shape)
        )

    def steepest(self, direction: Tensor) -> Tensor:
        return self.allowed(direction.sign())

    def per_pixel(self, length: float, images: Tensor) -> float:
        return length * self.eps

    def random_change(self, images: Tensor, draws: Draws) -> Tensor:
        return self.allowed(draws.uniform(*images.shape[1:]) - images)

    def _confine(self, change: Tensor) -> Tensor:
        return self.allowed(change)

    def _round(self, levels: Tensor) -> Tensor:
        return levels.round()

    @property
    def pattern_ball(self) -> Threat:
        """A pattern holds the square's values, less mid-grey."""
        return Linf(0.5)

    def under_pattern(self, images: Tensor) -> Tensor:
        side = self._side(images)
        return images.flatten(2).gather(2, self._index(images)).view(len(images), -1, side, side)

    def with_pattern(self, pattern: Tensor, clean: Tensor, rows: Any = slice(None)) -> Tensor:
        images, index = clean[rows], self._index(clean, rows)
        values = (pattern + 0.5).clamp(0, 1).flatten(2).expand(index.shape)
        return images.flatten(2).scatter(2, index, values).view(images.shape)
