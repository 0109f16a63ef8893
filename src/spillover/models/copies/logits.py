"""Finding the logits behind a softmax, a sigmoid or a rounding."""

from typing import Any

from torch import Tensor

from spillover.models.copies.recording import Step, Value, aten

_SQUASHING = {
    *("aten._softmax", "aten.sigmoid", "aten.exp", "aten.tanh", "aten.clamp", "aten.hardtanh"),
    *("aten.round", "aten.floor", "aten.ceil", "aten.trunc", "quantized.softmax"),
}
_KEEPING_VALUES = {
    *("aten._to_copy", "aten.clone", "aten.detach", "aten.alias", "aten.view", "aten.squeeze"),
    *("aten._unsafe_view", "aten.unsqueeze", "aten.dequantize", "aten.lift_fresh"),
}
_KEEPING_ORDER = {
    "aten.log",
    "aten._log_softmax",
    "aten.clamp_min",
    "aten.quantize_per_tensor",
    "aten.nan_to_num",
}
_JOINING = {
    "aten.cat",
    "aten.stack",
    "aten.add",
    "aten.index",
    "aten.index_select",
    "aten.select",
    "aten.slice",
}


def logits_behind(scores: Value) -> Value:
    """Before the first of the last steps that squash the scores and keep their order."""
    found = value = scores
    while value.step and (earlier := _in_same_order(value.step, value)):
        is_squashed = value.step.name in _SQUASHING or not value.seen.is_floating_point()
        # A temperature goes with its softmax.
        is_scaled = found is value is not scores and value.step.name in ("aten.mul", "aten.div")
        if is_squashed or is_scaled:
            found = earlier
        value = earlier
    return found


def with_joined_softmaxes_undone(scores: Value) -> Value | None:
    """Where the scores join or pick from softmaxes, as with micro-batches or two views.

    Those steps are changed, in place, to give logarithms. The caller must check the result.
    """
    while scores.step and (earlier := _in_same_order(scores.step, scores)):
        scores = earlier
    softmaxes, waiting = set(), [scores]
    while waiting:
        if not (step := (value := waiting.pop()).step):
            return None
        inputs = [each for each in step.inputs if each.from_images]
        is_mean = step.name in ("aten.mean", "aten.sum") and inputs[0].seen.ndim > 2
        is_scaling = step.name in ("aten.mul", "aten.div") and len(inputs) == 1
        if step.name == "aten._softmax" and value.through_weights:
            softmaxes.add(step)
        elif step.name in _JOINING | _KEEPING_VALUES or is_mean or is_scaling:
            waiting += inputs
        else:
            return None
    for step in softmaxes:
        step.operator = aten._log_softmax.default
    return scores if softmaxes else None


def _in_same_order(step: Step, result: Value) -> Value | None:
    """The step's input, if it ranks each image's classes as its result does."""
    first, *others = step.arguments
    if step.name in ("aten.cat", "aten.stack") and len(first) == 2:
        return _second_of_two(*first)
    if step.name in ("aten.mul", "aten.add") and _is_positive(first):
        others[0], first = first, others[0]
    if not isinstance(first, Value) or first.seen.numel() != result.seen.numel():
        return None
    if step.name in _SQUASHING | _KEEPING_VALUES | _KEEPING_ORDER:
        return first if first.seen.shape[:1] == result.seen.shape[:1] else None
    if step.name in ("aten.mul", "aten.div"):
        return first if _is_positive(others[0]) or _is_one_a_row(others[0], first) else None
    if step.name in ("aten.add", "aten.sub"):
        return first if _is_positive(others[0]) or _is_one_a_row(others[0], first) else None
    return None


def _second_of_two(first: Any, second: Any) -> Value | None:
    """p, if these are 1 − p and p."""
    first, second = _as_computed(first), _as_computed(second)
    if not (first and second and first.step and first.step.name in ("aten.rsub", "aten.sub")):
        return None
    taken, whole = first.step.arguments[:2][:: 1 if first.step.name == "aten.rsub" else -1]
    return second if _is_positive(whole) and _as_computed(taken) is second else None


def _as_computed(value: Any) -> Value | None:
    while isinstance(value, Value) and value.step and value.step.name in _KEEPING_VALUES:
        value = value.step.arguments[0]
    return value if isinstance(value, Value) else None


def _is_positive(number: Any) -> bool:
    if isinstance(number, Value) and not number.from_images:
        number = number.seen
    if isinstance(number, Tensor) and number.numel() == 1:
        number = number.item()
    return isinstance(number, int | float) and number > 0


def _is_one_a_row(other: Any, scores: Value) -> bool:
    """As the sum and the maximum are, in a softmax that is written out."""
    return isinstance(other, Value) and other.seen.shape[-1:] == (1,) != scores.seen.shape[-1:]
