"""The ways to train a network: its optimisers, their usual rate and its loss."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

_MOMENTUM = 0.85
_FILTER_RATE = 5


@dataclass(frozen=True)
class Method:
    optimisers: Callable[[nn.Module], list[Optimizer]]
    rate: float
    """The peak for a network with batch norm."""
    label_smoothing: float


class _Muon(Optimizer):
    """Orthogonalised momentum, for filters that a batch norm follows, so that their scale is free.

    Jordan et al., "Muon: An optimizer for hidden layers in neural networks". torch's own takes only
    matrices, and works in bfloat16, which many CPUs lack.
    """

    def __init__(self, filters: Iterable[nn.Parameter]) -> None:
        super().__init__(filters, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.mul_(_MOMENTUM).add_(weight.grad)
            ahead = weight.grad.add(momentum, alpha=_MOMENTUM)
            # At this length, the rate is about the angle by which a step turns each filter.
            weight *= len(weight) ** 0.5 / weight.norm()
            change = orthogonalised(ahead.flatten(1)).view(weight.shape)
            weight.sub_(change, alpha=_FILTER_RATE * group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors with values near 1, by Muon's Newton–Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def _adamw(network: nn.Module) -> list[Optimizer]:
    return [AdamW(network.parameters(), weight_decay=0.05, fused=True)]


def _muon(network: nn.Module) -> list[Optimizer]:
    filters = [weight for weight in network.parameters() if weight.ndim == 4]
    others = [weight for weight in network.parameters() if weight.ndim != 4]
    return [_Muon(filters), AdamW(others, weight_decay=0.05, fused=True)]


ADAMW = Method(_adamw, rate=2e-3, label_smoothing=0.05)
MUON = Method(_muon, rate=1e-2, label_smoothing=0)
