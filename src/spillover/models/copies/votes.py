"""Scores with gradients for classifiers that answer by votes, or with labels of their own."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Logits for each unit of an SVM's margin.
_MARGIN_SCALE = 2.0
_NARROW_LEAD = 1e-3
_NEVER_PREDICTED = 30.0


def led_by(scores: Tensor, votes: Tensor) -> Tensor:
    """Lift the winner of the real vote to the top where it is not there, keeping its gradient."""
    winner = votes.argmax(1, keepdim=True)
    values = scores.detach()
    best_rival = values.scatter(1, winner, -torch.inf).amax(1, keepdim=True)
    lift = (best_rival + _NARROW_LEAD - values.gather(1, winner)).clamp_min(0)
    return scores.scatter_add(1, winner, lift)


def against_closest(margins: Tensor) -> Tensor:
    """Each class's margin against its closest rival, from N×K×K margins between pairs."""
    itself = torch.eye(margins.shape[1], dtype=torch.bool, device=margins.device)
    closest = margins.masked_fill(itself, torch.inf).amin(2)
    return led_by(_MARGIN_SCALE * closest, votes=(margins > 0).sum(2))


def in_places(scores: Tensor, places: Tensor, count: int) -> Tensor:
    """A column for each of `count` classes. Those that the classifier lacks come far behind."""
    absent = scores.detach().amin(1, keepdim=True) - _NEVER_PREDICTED
    return absent.expand(-1, count).index_copy(1, places, scores)


def libsvm_scores(
    features: Tensor,
    support: Tensor,
    duals: Tensor,
    biases: Tensor,
    counts: Sequence[int],
    kernel: tuple[str, float, float, float],
) -> Tensor:
    """`counts` are each class's vectors. `kernel` is a name, gamma, coef0 and the degree."""
    name, gamma, offset, degree = kernel
    likeness = features @ support.T
    if name == "rbf":
        squares = features.square().sum(1, keepdim=True) + support.square().sum(1)
        likeness = (gamma * (2 * likeness - squares)).exp()
    elif name != "linear":
        likeness = gamma * likeness + offset
        likeness = likeness.tanh() if name == "sigmoid" else likeness ** int(degree)
    by_class = zip(likeness.split(list(counts), 1), duals.split(list(counts), 1), strict=True)
    evidence = torch.stack([near @ weights.T for near, weights in by_class], 1)
    # A class's vectors have a weight against each other class, in order.
    first, second = torch.triu_indices(len(counts), len(counts), 1, device=features.device)
    pairs = evidence[:, first, second - 1] + evidence[:, second, first] + biases
    margins = pairs.new_zeros(len(pairs), len(counts) ** 2)
    margins = margins.index_copy(1, first * len(counts) + second, pairs).unflatten(
        1, (-1, len(counts))
    )
    return against_closest(margins - margins.mT)
