"""Losses that an attack raises."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.attacks.parts import Objective
from spillover.support.specs import Positive

_FAINTEST_SLOPE = 1e-20


def own_score(scores: Tensor, labels: Tensor) -> Tensor:
    return scores.gather(1, labels[:, None])[:, 0]


def margin(logits: Tensor, labels: Tensor, targeted: bool) -> Tensor:
    """How far each row is from fooling the model: negative once it does."""
    lead = own_score(logits, labels) - logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return -lead if targeted else lead


@dataclass(frozen=True)
class CrossEntropy(Objective, name="ce"):
    """−log softmax(z)_y with z = logits / `temperature`, or its negative for the class to reach.

    It is computed as softplus(d), with d = logsumexp(z of the other classes) − z_y. The usual form
    rounds a confident prediction's probability to 1, which drops that class from the gradient.
    """

    temperature: Positive = 1.0

    def __call__(self, logits: Tensor, labels: Tensor, targeted: bool) -> Tensor:
        logits = logits / self.temperature
        others = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
        deficit = others - own_score(logits, labels)
        level = deficit.detach()
        # Softplus's own slope, kept from underflowing on the way back through the network.
        loss = F.softplus(level) + level.sigmoid().clamp_min(_FAINTEST_SLOPE) * (deficit - level)
        return -loss if targeted else loss


@dataclass(frozen=True)
class LogitLoss(Objective, name="logit-loss"):
    """The raw logit of the class to reach, or minus that of the true class.

    Zhao et al., "On Success and Simplicity: A Second Look at Transferable Targeted Attacks".
    """

    def __call__(self, logits: Tensor, labels: Tensor, targeted: bool) -> Tensor:
        return own_score(logits, labels) * (1 if targeted else -1)
