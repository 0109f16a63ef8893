"""A torch module as it is served, with its gradients restored."""

import torch
from torch import Tensor, nn

from spillover.models.copies.checked import EXACT, differentiable_copy, is_close, nearby
from spillover.models.copies.recording import unfused
from spillover.models.network import frozen_copy
from spillover.support.randomness import private_global_state

_STEP = 1 / 255
_BETTER = 1.05


def unwrapped(module: nn.Module, sample: Tensor) -> nn.Module:
    """Its differentiable copy, unless it has the same logits and gradients, or better ones."""
    own = frozen_copy(module, sample := sample.cpu())

    def scores(images: Tensor) -> Tensor:
        with unfused():
            return next(iter(own.outputs(images).values()))

    copy = differentiable_copy(scores, sample)
    # The fast copy cannot reach into a script.
    if copy.classes or any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        return copy
    judge, images = frozen_copy(copy, sample), nearby(sample)[:2]
    with private_global_state():
        top = judge(images).topk(2).indices

    @private_global_state()
    def lead(network: nn.Module, inputs: Tensor) -> Tensor:
        first, second = network(inputs.clone()).gather(1, top).T
        return torch.sum(first - second)

    def gain(slopes: Tensor) -> Tensor:
        return lead(judge, images) - lead(judge, (images - _STEP * slopes.sign()).clamp(0, 1))

    inputs = images.clone().requires_grad_()
    try:
        (given,), (restored,) = (torch.autograd.grad(lead(n, inputs), inputs) for n in (own, judge))
    except RuntimeError:
        return copy
    # A module may define a backward pass of its own, as a binary network does.
    is_sound = is_close(given, restored, EXACT) or gain(given) > _BETTER * gain(restored).abs()
    return module if is_sound else copy
