"""The Fast Adaptive Boundary attack, which looks for the nearest point that fools a model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spillover.attacks.parts import Estimator, Gradient, Part, Search, State, Update
from spillover.support.tensors import each_image
from spillover.threats.base import Threat

_MOST_BIAS, _OVERSHOOT, _BACK = 0.1, 1.05, 0.9
_NEWTON_STEPS = 4
_TINY = 1e-12


@dataclass(frozen=True)
class FAB(Search):
    """Step to the loss's linearised zero, with a bias toward the clean image; if fooled, step back.

    The gradient from before a step back serves after it too, so a step takes one pass. The nearest
    point that was found is moved along its direction to the edge of the budget.
    Example: `fab:rival=2`.

    Croce and Hein, "Minimally Distorted Adversarial Examples with a Fast Adaptive Boundary Attack".
    """

    extra_steps = 1

    def conflict(self, other: Part) -> str | None:
        if isinstance(other, Estimator | Update):
            return "it needs the loss and its plain gradient"
        return None

    def unfit_for(self, threat: type[Threat]) -> str | None:
        return None if threat.is_ball else "needs a distance to make small, which a patch lacks"

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        threat, clean = state.threat, state.clean
        slopes, loss = gradient(images), state.loss
        best, shortest = clean, torch.full_like(loss, torch.inf)
        for _ in state.counting_steps():
            own = _to_plane(images, slopes, -loss, threat)
            from_clean = _to_plane(clean, slopes, _dot(slopes, images - clean) - loss, threat)
            near, far = (threat.lengths(step).clamp_min(_TINY) for step in (own, from_clean))
            bias = each_image((near / (near + far)).clamp_max(_MOST_BIAS), images)
            images = images.add(own, alpha=_OVERSHOOT)
            images = images.lerp_(clean.add(from_clean, alpha=_OVERSHOOT), bias).clamp_(0, 1)

            slopes, fooled, change = gradient(images), state.margin < 0, images - clean
            lengths = threat.lengths(change).where(fooled, torch.inf)
            best = images.where(each_image(lengths < shortest, images), best)
            shortest = shortest.minimum(lengths)
            back = change.mul_(each_image((_BACK - 1) * fooled, images))
            images, loss = images + back, state.loss + _dot(slopes, back)
        change = best - clean
        room = threat.eps / threat.lengths(change).clamp_min(_TINY)
        return threat.project(clean + each_image(room, change) * change, clean)


def _to_plane(images: Tensor, slopes: Tensor, gain: Tensor, threat: Threat) -> Tensor:
    """The shortest step within [0, 1] that changes slopes · x by `gain`, or comes closest.

    Each value moves along the steepest direction until it meets an end. What that gains is concave
    in the step's length, so Newton's method rises to the answer with no sorting.
    """
    direction = threat.steepest(slopes).mul_(each_image(gain.sign(), slopes))
    speeds, room = direction.abs(), ((direction > 0).to(images.dtype) - images).abs_()
    reach, worth = room.div_(speeds.clamp_min(_TINY)).flatten(1), (speeds * slopes.abs()).flatten(1)
    length = gain.abs() / worth.sum(1).clamp_min(_TINY)
    for _ in range(_NEWTON_STEPS):
        left = gain.abs() - torch.linalg.vecdot(worth, reach.minimum(length[:, None]))
        length = length + left / worth.where(reach > length[:, None], 0).sum(1).clamp_min(_TINY)
    return direction.mul_(reach.minimum(length[:, None]).view(direction.shape))


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).flatten(1).sum(1)
