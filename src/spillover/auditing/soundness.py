"""Signs that attacks on a model will fail for a reason that has nothing to do with robustness."""

from typing import Literal

import torch
from torch import Tensor, nn

from spillover.attacks.objectives import margin
from spillover.models.classifier import Classifier, has_answer
from spillover.support.randomness import Draws, private_global_state

Gradients = Literal["sound", "masked", "partial"]

_STEP, _TINY_STEP = 2 / 255, 0.02 / 255
_RANDOM_STEPS, _ASKED_AGAIN = 2, 5
_MARGIN = 2
_MOST_UNFORETOLD = 0.25


def is_random(model: Classifier, again: Classifier, *, images: Tensor) -> bool:
    """Whether it scores the same images differently when asked again. A draw may come up twice."""
    first = model.logits(images)
    return any(_differ(first, again.logits(images)) for _ in range(_ASKED_AGAIN))


def _differ(first: Tensor, second: Tensor) -> bool:
    both = has_answer(first) & has_answer(second)
    if not both.any():
        return False
    first, second = first[both].nan_to_num(), second[both].nan_to_num()
    return not torch.allclose(first, second, rtol=1e-3, atol=1e-3 * float(first.abs().median()))


def judge_gradients(
    network: nn.Module, images: Tensor, *, may_be_smoothed: bool
) -> Gradients | None:
    """None if it has none. Masked ones show no way to fool it; partial ones miss a part."""
    try:
        found = _slopes(network, images)
    except RuntimeError:
        # How autograd refuses a detached output, or a step through NumPy.
        return None
    if _mislead(network, images, *found):
        return "masked"
    return "partial" if not may_be_smoothed and _are_partial(network, images) else "sound"


def _mislead(
    network: nn.Module, images: Tensor, labels: Tensor, before: Tensor, slopes: Tensor
) -> bool:
    """Whether, on most images, the gradient misses most of what moves the network's answer.

    A step along a sound gradient does many times what a random step does, and a random step does no
    more than that gradient foretells.
    """
    gained = before - _margins(network, images - _STEP * slopes.nan_to_num().sign(), labels)
    steps = [_STEP * signs for signs in _random_signs(images)]
    by_chance = torch.stack([_change(network, images, labels, step).abs() for step in steps])
    foretold = _STEP * slopes.flatten(1).norm(dim=1)
    sound = (gained > _MARGIN * by_chance.mean(0)) & (by_chance.mean(0) < _MARGIN * foretold)
    return bool(sound.float().mean() < 0.5)


def _are_partial(network: nn.Module, images: Tensor) -> bool:
    """Whether part of the network moves its answer but gives no gradient, as a frozen branch does.

    Curves spoil a gradient's forecast of a large step, and rounding that of a tiny one. Only a
    missing part spoils both.
    """
    # Off the 8-bit levels and away from the ends, where ties and clipping put a kink.
    jitter = Draws.for_images(1, range(len(images))).uniform(*images.shape[1:]) - 0.5
    images = images.clamp(_STEP + 1 / 255, 1 - _STEP - 1 / 255) + jitter / 255
    labels, _, slopes = _slopes(network, images)

    def unforetold(size: float) -> bool:
        steps = [size * signs for signs in _random_signs(images)]
        foretold = torch.stack([(slopes * step).flatten(1).sum(1) for step in steps])
        found = torch.stack([_change(network, images, labels, step) for step in steps])
        shares = (found - foretold).abs() / (size * slopes.flatten(1).norm(dim=1))
        return bool(shares.median() > _MOST_UNFORETOLD)

    return unforetold(_TINY_STEP) and unforetold(_STEP)


def _random_signs(images: Tensor) -> list[Tensor]:
    draws = Draws.for_images(0, range(len(images)))
    return [draws.signs(*images.shape[1:]) for _ in range(_RANDOM_STEPS)]


def _change(network: nn.Module, images: Tensor, labels: Tensor, step: Tensor) -> Tensor:
    """Opposite steps cancel the harm that any noise does, and leave what a direction gives."""
    return (_margins(network, images + step, labels) - _margins(network, images - step, labels)) / 2


# A random network makes the same draws in each of these.
@private_global_state()
@torch.no_grad()
def _margins(network: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return margin(network(images.clamp(0, 1)), labels, targeted=False)


@private_global_state()
def _slopes(network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The network's own answers, their margins, and those margins' gradients."""
    inputs = images.clone().requires_grad_()
    logits = network(inputs)
    labels = logits.argmax(1)
    margins = margin(logits, labels, targeted=False)
    return labels, margins.detach(), torch.autograd.grad(margins.sum(), inputs)[0]
