"""A torch module as it is served, with its gradients restored."""

import torch
from torch import Tensor, nn

from spillover.models.copies.checked import differentiable_copy, nearby
from spillover.models.network import frozen_copy
from spillover.support.randomness import private_global_state

_STEP = 1 / 255
_AS_GOOD = 0.99


def unwrapped(module: nn.Module, sample: Tensor) -> nn.Module:
    """Its differentiable copy, unless its own logits and gradients serve an attack as well."""
    own = frozen_copy(module, sample := sample.cpu())

    def scores(images: Tensor) -> Tensor:
        with torch.jit.optimized_execution(False):
            return next(iter(own.outputs(images).values()))

    copy = differentiable_copy(scores, sample)
    # The fast copy cannot reach into a script.
    is_opaque = any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
    if copy.classes or is_opaque:
        return copy
    judge, images = frozen_copy(copy, sample), nearby(sample)[:2]
    try:
        is_sound = _gain(own, judge, images) >= _AS_GOOD * _gain(judge, judge, images)
    except RuntimeError:
        return copy
    return module if is_sound else copy


def _gain(network: nn.Module, judge: nn.Module, images: Tensor) -> float:
    """How far a step along the network's gradient closes the gap between the two top classes."""
    with private_global_state():
        top = judge(images).topk(2).indices

    @private_global_state()
    def lead(model: nn.Module, inputs: Tensor) -> Tensor:
        first, second = model(inputs.clone()).gather(1, top).T
        return torch.sum(first - second)

    inputs = images.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(lead(network, inputs), inputs)
    moved = (images - _STEP * slopes.nan_to_num().sign()).clamp(0, 1)
    return float(lead(judge, images) - lead(judge, moved))
