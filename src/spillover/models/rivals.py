"""Noticing that another of a module's outputs may be its class scores, in place of the first."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spillover.models.classifier import trial_images
from spillover.models.ensemble import members_of
from spillover.models.network import Network, size_of
from spillover.support.errors import InputError
from spillover.support.significance import leads

_WEIGHTED_STEP = re.compile("mm|mv|convolution|linear")
_LEVEL = 0.05


def check_first_output(network: Network, images: Tensor, labels: NDArray[np.int64] | None) -> None:
    """`network` is frozen, and `labels` are true ones.

    An output that may well be the scores must be clearly less accurate than the first, and any
    other must not be clearly more accurate.
    """
    for member in members_of(network):
        if member.has_rivals:
            _compare(member, images, labels)


def _compare(network: Network, images: Tensor, labels: NDArray[np.int64] | None) -> None:
    found = _with_graphs(network, images[:1])
    # Two heads may agree on every clean image. On patterns of colour, they are unlikely to.
    trials = trial_images(size_of(images))[:, : images.shape[1]].to(images)
    with torch.no_grad():
        outputs = [network.outputs(one) for one in torch.cat([images, trials]).split(1)]
    answers = {name: _top_classes([row[name] for row in outputs]) for name in found}
    first, *others = found
    for other in others:
        width, own_width = found[other].numel(), found[first].numel()
        if width == 1 or np.array_equal(answers[first], answers[other]):
            continue
        # What was cut off from the gradients that the first has is a probe, or is kept for a log.
        cut_off = found[first].requires_grad and not found[other].requires_grad
        in_doubt = width == max(own_width, 2) and not cut_off
        in_doubt |= _is_a_stage(found[first], found[other])
        wins = losses = 0
        if labels is not None:
            ours, theirs = (answers[name][: len(labels)] == labels for name in (first, other))
            wins, losses = int(np.sum(ours & ~theirs)), int(np.sum(theirs & ~ours))
            in_doubt |= width == labels.max() + 1 and losses > wins
        if leads(losses, wins, _LEVEL) or (in_doubt and not leads(wins, losses, _LEVEL)):
            listed = ", ".join(f"{name} ({part.numel()} values)" for name, part in found.items())
            raise InputError(
                f"{type(network.backbone).__name__} has the outputs {listed}, and Spillover cannot "
                f"tell which are its class scores: {other} may be, in place of {first}. Have it "
                'return only those, or a dict with them under "logits".'
            )


def _top_classes(rows: list[Tensor]) -> NDArray[Any]:
    scores = torch.stack([row.flatten() for row in rows]).float().cpu().numpy()
    if scores.shape[1] > 1:
        return np.asarray(scores.argmax(1))
    return np.asarray(scores[:, 0] > (0.5 if np.all((scores >= 0) & (scores <= 1)) else 0))


def _with_graphs(network: Network, image: Tensor) -> dict[str, Tensor]:
    # A step through NumPy refuses gradients, and so leaves no graph to judge by.
    with torch.enable_grad(), suppress(RuntimeError):
        return network.outputs(image.detach().requires_grad_())
    return network.outputs(image)


def _is_a_stage(output: Tensor, later: Tensor) -> bool:
    """Whether `later` comes from all the layers that make `output`, and from more."""
    return output.requires_grad and _weighted_steps(output) < _weighted_steps(later)


def _weighted_steps(output: Tensor) -> set[Any]:
    seen: set[Any] = set()
    waiting = [output.grad_fn]
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    return {step for step in seen if _WEIGHTED_STEP.search(step.name().lower())}
