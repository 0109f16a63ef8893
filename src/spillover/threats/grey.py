"""A threat to grey images, which have one channel to change."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from spillover.support.randomness import Draws
from spillover.threats.base import Threat
from spillover.threats.catalogue import threat_of


@dataclass(frozen=True)
class Grey(Threat):
    """`ball` in the one channel of grey images, which a batch repeats three times."""

    ball: Threat

    @property
    def each_pixel(self) -> bool:  # type: ignore[override]
        return self.ball.each_pixel

    @property
    def label(self) -> str:  # type: ignore[override]
        return self.ball.label

    @property
    def reach(self) -> float:
        return self.ball.reach

    def placed(self, images: Tensor, draws: Draws) -> Threat:
        return Grey(self.eps, self.ball.placed(images, draws))

    @property
    def pattern_ball(self) -> Threat:
        return Grey(self.ball.pattern_ball.eps, self.ball.pattern_ball)

    def under_pattern(self, images: Tensor) -> Tensor:
        return self.ball.under_pattern(images)

    def with_pattern(self, pattern: Tensor, clean: Tensor, rows: Any = slice(None)) -> Tensor:
        return self.ball.with_pattern(pattern, clean, rows)

    def size(self, change: NDArray[Any]) -> float:  # type: ignore[override]
        return self.ball.size(change[..., :1])

    def lengths(self, changes: Tensor) -> Tensor:
        return self.ball.lengths(changes[:, :1])

    def channels(self, images: Tensor) -> int:
        return 1

    def allowed(self, direction: Tensor) -> Tensor:
        return _in_one_channel(self.ball.allowed, direction)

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


def threat_for(norm: str, eps: float, *, grey: bool) -> Threat:
    ball = threat_of(norm)(eps)
    return Grey(eps, ball) if grey else ball


def threats_by_image(
    images: Tensor, norm: str, eps: float, channels: int
) -> list[tuple[Threat, Tensor]]:
    """Each threat and its rows, where each image is judged alone, whatever else is in the batch.

    `eps` bounds the change to as many `channels` as the caller gets back.
    """
    grey = (images == images[:, :1]).flatten(1).all(1)
    is_a_length = threat_of(norm).is_ball and not threat_of(norm).each_pixel
    in_one = eps / math.sqrt(channels) if is_a_length else eps
    threats = threat_for(norm, eps, grey=False), threat_for(norm, in_one, grey=True)
    groups = zip(threats, (~grey, grey), strict=True)
    return [(threat, marks.nonzero()[:, 0]) for threat, marks in groups if marks.any()]
