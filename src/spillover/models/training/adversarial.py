"""Attacking each batch before a network learns from it.

Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks".
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

USUAL_STEPS = 3
_REACH = 2.5


def attacked(network: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int) -> Tensor:
    """PGD from a random start. It skips the weights' gradients, and leaves the norms alone."""
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    low, high = (images - eps).clamp_(min=0), (images + eps).clamp_(max=1)
    moved = (images + eps * (2 * torch.rand_like(images) - 1)).clamp_(low, high)
    network.eval().requires_grad_(False)
    try:
        for _ in range(steps):
            loss = F.cross_entropy(network(moved.requires_grad_()), labels, reduction="sum")
            (slopes,) = torch.autograd.grad(loss, moved)
            step = min(_REACH / steps, 1.25) * eps
            moved = moved.detach().add(slopes.sign(), alpha=step).clamp_(low, high)
    finally:
        network.train()
        for weight in learning:
            weight.requires_grad_()
    return moved
