"""Which of a model's outputs holds its class scores."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from spillover.support.errors import InputError

_NEVER_SCORES = re.compile(r"(?<![a-z])aux|embed|feature|(?<![a-z])feats?(?![a-z])|hidden|pooler")
_LIKE_SCORES = re.compile("logit|prob|score|softmax")
_PLAINLY_SCORES = re.compile(r"(class_|output_)?(logits?|probs?|probabilit(y|ies)|scores?)(:0)?")
_WEIGHTED_STEP = re.compile("mm|mv|convolution|linear")


def multi_label(name: str, evidence: str) -> InputError:
    return InputError(
        f"{name} is a multi-label model: {evidence}. Spillover measures models that give each "
        "image one class, and the highest of several independent tags is no such answer. Wrap it "
        "so that it returns one tag's score, or the logits of classes that exclude each other."
    )


def likely_scores(names: Iterable[str]) -> list[str]:
    """The outputs that their names leave in question. With one left, the choice is plain."""
    left = [name for name in names if not _NEVER_SCORES.search(name.lower())]
    alike = [name for name in left if _LIKE_SCORES.search(name.lower())]
    if alike and all(_PLAINLY_SCORES.fullmatch(name.lower()) for name in alike):
        return [min(alike, key=lambda name: "logit" not in name.lower())]
    return left


def candidates_in(output: Any) -> dict[str, Tensor]:
    """What may be the scores in a module's tensor, tuple, dict or output object, by name."""
    output = output._asdict() if hasattr(output, "_asdict") else output
    if isinstance(output, Mapping):
        parts = {"logits": output["logits"]} if "logits" in output else output
    elif isinstance(output, tuple | list):
        parts = dict(enumerate(output))
    else:
        parts = {"logits": getattr(output, "logits", output)}
    rows = {str(name): part for name, part in parts.items() if _may_be_scores(part, len(parts))}
    if names := likely_scores(rows):
        return {name: rows[name] for name in names}
    found = [
        f"shape {tuple(part.shape)}" if isinstance(part, Tensor) else type(part).__name__
        for part in parts.values()
    ]
    raise TypeError(
        f"the model should return N×K class scores, and it returned {', '.join(rows or found)}"
    )


def _may_be_scores(part: Any, among: int) -> bool:
    if not isinstance(part, Tensor) or part.shape[2:].numel() != 1:
        return False
    if among == 1:
        return part.is_floating_point() or part.ndim >= 2
    return part.is_floating_point() and part.ndim >= 1


def is_made_from(scores: Tensor, other: Tensor) -> bool:
    """Whether `other` is a stage on the way to `scores`, or the same scores in another form.

    Features come from some of the layers that make the scores. A second head has one of its own.
    """
    ours, theirs = _weighted_steps(scores), _weighted_steps(other)
    if ours and ours == theirs:
        return scores.shape == other.shape and torch.equal(scores.argmax(-1), other.argmax(-1))
    return other.requires_grad and theirs < ours


def _weighted_steps(output: Tensor) -> set[Any]:
    seen: set[Any] = set()
    waiting = [output.grad_fn]
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    return {step for step in seen if _WEIGHTED_STEP.search(step.name().lower())}
