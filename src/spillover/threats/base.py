"""Threat models: what an attacker may change, and how that survives rounding to 8 bits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from spillover.support.randomness import Draws


@dataclass(frozen=True)
class Threat(ABC):
    """A ball of radius `eps` around each image, within [0, 1]."""

    eps: float

    label: ClassVar[str]
    each_pixel: ClassVar[bool] = False
    """Whether ε bounds each value, and so is a number of 8-bit levels."""
    is_ball: ClassVar[bool] = True
    """Whether ε is a radius. If not, it is a share of the image."""
    symbol: ClassVar[str] = "ε"

    @classmethod
    def meaning(cls) -> str:
        """What the budget does, as the end of a sentence."""
        if cls.each_pixel:
            return "is the most that any pixel may change"
        return f"bounds the {cls.label} length of the change"

    @property
    def reach(self) -> float:
        """The length that steps are measured against."""
        return self.eps

    def placed(self, images: Tensor, draws: Draws) -> Threat:
        """The threat to this batch, if it differs from image to image."""
        return self

    # A pattern is a change apart from any image, as a universal attack or Square searches for.

    @property
    def pattern_ball(self) -> Threat:
        """What bounds a pattern."""
        return self

    def under_pattern(self, images: Tensor) -> Tensor:
        """The part of each image, or of its gradient, that a pattern covers."""
        return images

    def with_pattern(self, pattern: Tensor, clean: Tensor, rows: Any = slice(None)) -> Tensor:
        """The batch's `rows`, each with the pattern or with its own."""
        return (clean[rows] + pattern).clamp_(0, 1)

    def confined(self, pattern: Tensor) -> Tensor:
        return self.pattern_ball._confine(pattern)

    @staticmethod
    @abstractmethod
    def size(change: NDArray[Any]) -> float:
        """What ε bounds, for one image's H×W×C change."""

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

    def lengths(self, changes: Tensor) -> Tensor:
        """The norm of each image's change in a batch."""
        return changes.new_tensor([self.size(one) for one in changes.movedim(1, 3).cpu().numpy()])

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
        return ((clean * 255).round_() + change).clamp_(0, 255).byte()
