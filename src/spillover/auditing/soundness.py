"""Signs that attacks on a model will fail for a reason that has nothing to do with robustness."""

import torch
from torch import Tensor, nn

from spillover.attacks.objectives import margin
from spillover.models.classifier import Classifier, has_answer
from spillover.support.randomness import Draws

_STEP = 2 / 255
_RANDOM_STEPS = 2
_MARGIN = 2


def is_random(model: Classifier, images: Tensor) -> bool:
    """Whether it scores the same images differently when asked again."""
    first, second = model.logits(images), model.logits(images)
    both = has_answer(first) & has_answer(second)
    if not both.any():
        return False
    first, second = first[both].nan_to_num(), second[both].nan_to_num()
    return not torch.allclose(first, second, rtol=1e-3, atol=1e-3 * float(first.abs().median()))


def has_gradients(network: nn.Module, images: Tensor) -> bool:
    try:
        _slopes(network, images)
    except RuntimeError:
        # How autograd refuses a detached output, or a step through NumPy.
        return False
    return True


def gradients_mislead(network: nn.Module, images: Tensor) -> bool:
    """Whether, on most images, the gradient misses most of what moves the network's answer.

    A step along a sound gradient does many times what a random step does, and a random step does no
    more than that gradient foretells.
    """
    labels, before, slopes = _slopes(network, images)

    @torch.no_grad()
    def margins(signs: Tensor) -> Tensor:
        return margin(network((images + _STEP * signs).clamp(0, 1)), labels, targeted=False)

    gained = before - margins(-slopes.nan_to_num().sign())
    draws = Draws.for_images(0, range(len(images)))
    steps = [draws.signs(*images.shape[1:]) for _ in range(_RANDOM_STEPS)]
    # Opposite steps cancel the harm that any noise does, and leave what a direction gives.
    by_chance = torch.stack([(margins(signs) - margins(-signs)).abs() / 2 for signs in steps])
    foretold = _STEP * slopes.flatten(1).norm(dim=1)
    sound = (gained > _MARGIN * by_chance.mean(0)) & (by_chance.mean(0) < _MARGIN * foretold)
    return bool(sound.float().mean() < 0.5)


def _slopes(network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The network's own answers, their margins, and those margins' gradients."""
    inputs = images.clone().requires_grad_()
    logits = network(inputs)
    labels = logits.argmax(1)
    margins = margin(logits, labels, targeted=False)
    return labels, margins.detach(), torch.autograd.grad(margins.sum(), inputs)[0]
