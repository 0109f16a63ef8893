"""Auto-PGD, for white-box attacks."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from spillover.attacks.parts import Estimator, Gradient, Part, Search, State
from spillover.support.tensors import each_image

_NEW_SHARE = 0.75
_FEWEST_RISES = 0.75


@dataclass(frozen=True)
class APGD(Search):
    """x ← P(x + ¾(P(x + η·sign g) − x) + ¼(x − x_previous)), with η = 2ε at first.

    At checkpoints, an image whose loss has stalled halves its η and returns to its best point. The
    result is the point of highest loss, among those that fool the model if any does.
    Example: `apgd:steps=50`.

    Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
    Parameter-free Attacks".
    """

    extra_steps = 1

    def conflict(self, other: Part) -> str | None:
        if isinstance(other, Estimator):
            return "it ranks points by their own loss, which an estimator does not measure"
        return None

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        threat, clean = state.threat, state.clean
        direction = gradient(images)
        best, result = _Best(images, direction, state.loss), _Best(images, direction, _merit(state))
        previous, loss, checked_loss = images, state.loss, state.loss
        step_size, rises = torch.full_like(loss, state.step_size), torch.zeros_like(loss)
        halved = torch.zeros_like(loss, dtype=torch.bool)
        periods = dict(_checkpoints(state.steps))
        for _ in state.counting_steps():
            step = each_image(step_size, images) * threat.steepest(direction)
            ahead = threat.project(images + step, clean)
            if state.step:
                drift = _NEW_SHARE * (ahead - images) + (1 - _NEW_SHARE) * (images - previous)
                ahead = threat.project(images + drift, clean)
            previous, images, direction = images, ahead, gradient(ahead)
            rises, loss = rises + (state.loss > loss), state.loss
            best.offer(images, direction, loss)
            result.offer(images, direction, _merit(state))
            if period := periods.get(state.step + 1):
                stalled = ~halved & (best.value <= checked_loss)
                halved = stalled | (rises < _FEWEST_RISES * period)
                step_size = step_size.where(~halved, step_size / 2)
                images = best.images.where(each_image(halved, images), images)
                direction = best.direction.where(each_image(halved, images), direction)
                checked_loss, rises = best.value, torch.zeros_like(rises)
        return result.images


@dataclass
class _Best:
    """Each image's point of highest value so far, with the gradient there."""

    images: Tensor
    direction: Tensor
    value: Tensor

    def offer(self, images: Tensor, direction: Tensor, value: Tensor) -> None:
        better = value > self.value
        self.images = images.where(each_image(better, images), self.images)
        self.direction = direction.where(each_image(better, images), self.direction)
        self.value = value.where(better, self.value)


def _merit(state: State) -> Tensor:
    """Ranks by loss, with every point that fools the model above every point that does not."""
    return state.loss.atan() + torch.pi * (state.margin < 0)


def _checkpoints(steps: int) -> Iterator[tuple[int, int]]:
    """Each checkpoint and the steps since the last. Gaps shrink from 22% of the run to 6%."""
    percent, gap, last = 0, 22, 0
    while (percent := percent + gap) < 100:
        gap, step = max(gap - 3, 6), -(-percent * steps // 100)
        if step > last:
            yield step, step - last
            last = step
