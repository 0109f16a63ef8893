"""Which of a model's outputs holds its class scores."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from spillover.support.errors import InputError

_NEVER_SCORES = re.compile(r"(?<![a-z])aux|embed|feature|(?<![a-z])feats?(?![a-z])|hidden|pooler")
_LIKE_SCORES = re.compile("logit|prob|score|softmax")
_PLAINLY_SCORES = re.compile(r"(class_|output_)?(logits?|probs?|probabilit(y|ies)|scores?)(:0)?")

SINGLE_LABEL = (
    "If each image has one class and the top score is the answer, say so: give an ONNX file or an "
    "hf: model the setting single_label=true, and in your own code return the logits or the "
    "scores' logarithm."
)


def multi_label(name: str, evidence: str, way_round: str = "") -> InputError:
    return InputError(
        f"{name} looks like a multi-label model: {evidence}. Spillover measures models that give "
        "each image one class, and the highest of several independent tags is no such answer. To "
        f"study one tag, wrap it so that it returns that score alone. {way_round}".strip()
    )


def likely_scores(widths: Mapping[str, int]) -> list[str]:
    """The outputs that their names and widths leave in question. With one, the choice is plain."""
    left = [name for name in widths if not _NEVER_SCORES.search(name.lower())]
    # Beside a row of scores, one number for each image is a confidence or a loss.
    left = [name for name in left if widths[name] > 1 or "logit" in name.lower()] or left
    alike = [name for name in left if _LIKE_SCORES.search(name.lower())]
    if alike and all(_PLAINLY_SCORES.fullmatch(name.lower()) for name in alike):
        return [min(alike, key=lambda name: "logit" not in name.lower())]
    return left


def candidates_in(output: Any) -> dict[str, Tensor]:
    """What may be the scores in a module's tensor, tuple, dict or output object, by name.

    The first is the one to take.
    """
    output = output._asdict() if hasattr(output, "_asdict") else output
    if isinstance(output, Mapping):
        parts = {"logits": output["logits"]} if "logits" in output else output
    elif isinstance(output, tuple | list):
        parts = dict(enumerate(output))
    else:
        parts = {"logits": getattr(output, "logits", output)}
    rows = {str(name): part for name, part in parts.items() if _may_be_scores(part, len(parts))}
    first = next(iter(parts.values()), None)
    if len(rows) > 1 or (rows and not _may_be_scores(first, len(parts))):
        rows = _among_several(rows, first, named=isinstance(output, Mapping))
    if rows:
        return rows
    found = [
        f"shape {tuple(part.shape)}" if isinstance(part, Tensor) else type(part).__name__
        for part in parts.values()
    ]
    raise TypeError(f"the model should return N×K class scores, and it returned {', '.join(found)}")


def _may_be_scores(part: Any, among: int) -> bool:
    if not isinstance(part, Tensor) or part.shape[2:].numel() != 1:
        return False
    if among == 1:
        return part.is_floating_point() or part.ndim >= 2
    return part.is_floating_point() and part.ndim >= 1


def _among_several(rows: dict[str, Tensor], first: Any, named: bool) -> dict[str, Tensor]:
    widths = {name: part.shape[1:].numel() for name, part in rows.items()}
    if isinstance(first, Tensor) and not first.is_floating_point():
        # What has the shape of the labels is their confidence.
        widths = {name: width for name, width in widths.items() if rows[name].shape != first.shape}
    if not widths:
        raise InputError(
            "The model returns its top classes and their confidence, from which the other "
            "classes' scores cannot be told. Have it return the logits."
        )
    return {name: rows[name] for name in (likely_scores(widths) if named else widths)}
