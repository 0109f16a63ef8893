"""Losses that an attack raises."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.attacks.parts import Objective

_FAINTEST_SLOPE = 1e-20


def margin(logits: Tensor, labels: Tensor, targeted: bool) -> Tensor:
    """How far each row is from fooling the model: negative once it does."""
    own = labels[:, None]
    lead = logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).amax(1)
    return -lead if targeted else lead


@dataclass(frozen=True)
class CrossEntropy(Objective, name="ce"):
    """−log softmax(z)_y, or its negative for the class to reach.

    It is computed as softplus(d), with d = logsumexp(z of the other classes) − z_y. The usual form
    rounds a confident prediction's probability to 1, which drops that class from the gradient.
    """

    def __call__(self, logits: Tensor, labels: Tensor, targeted: bool) -> Tensor:
        own = labels[:, None]
        others = logits.scatter(1, own, -torch.inf).logsumexp(1)
        deficit = others - logits.gather(1, own)[:, 0]
        level = deficit.detach()
        # Softplus's own slope, kept from underflowing on the way back through the network.
        loss = F.softplus(level) + level.sigmoid().clamp_min(_FAINTEST_SLOPE) * (deficit - level)
        return -loss if targeted else loss
