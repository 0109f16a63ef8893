"""The operations that a model performs on some images, recorded below autograd.

There, `no_grad`, TorchScript and quantised layers hide nothing.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from spillover.support.randomness import private_global_state

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_LAYERS = re.compile(r"mm$|conv|linear|\.mv$")
_READS = {"aten._local_scalar_dense", "aten.equal", "aten.nonzero", "aten.is_nonzero"}
_READING_METHODS = {Tensor.tolist, Tensor.numpy, Tensor.__array__}
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


class NoCopy(Exception):
    """Its text is a clause that says why, and may go into a report."""


@dataclass(eq=False)
class Step:
    operator: Any
    arguments: tuple[Any, ...]
    """`Value` stands for a tensor that an earlier step made."""
    options: dict[str, Any]
    results: list["Value"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Such as `aten.relu`, which `aten.relu_` is called too."""
        return str(self.operator.overloadpacket).removesuffix("_")

    @property
    def inputs(self) -> list["Value"]:
        leaves = tree_leaves((self.arguments, self.options))
        return [leaf for leaf in leaves if isinstance(leaf, Value)]

    @property
    def writes(self) -> bool:
        return bool(self.operator._schema.is_mutable)


@dataclass(eq=False)
class Value:
    step: Step | None
    """None for the images."""
    seen: Tensor
    """Its shape and type hold, but a later step may have overwritten its values."""
    from_images: bool
    through_weights: bool = False
    """Whether it comes from the images by way of a layer."""

    @property
    def memory(self) -> int:
        return self.seen.untyped_storage().data_ptr()


@dataclass(frozen=True)
class Recording:
    images: Value
    steps: list[Step]
    scores: Value


def record(model: Callable[[Tensor], Tensor], images: Tensor, seed: int = 0) -> Recording:
    recorder = _Recorder(images := images.clone())
    start = recorder.value_of(images)
    with private_global_state(seed), torch.no_grad(), _Methods(recorder), recorder:
        scores = recorder.value_of(model(images))
    if not (isinstance(start, Value) and isinstance(scores, Value) and scores.from_images):
        raise NoCopy("a step on the way to its answer is taken outside torch")
    if recorder.may_branch:
        raise NoCopy("it reads its own scores as numbers, and may choose its steps by them")
    return Recording(start, recorder.steps, scores)


def unfused() -> Any:
    """Once TorchScript has fused a graph, its operations can no longer be recorded."""
    return torch.jit.optimized_execution(False)  # type: ignore[attr-defined]


def needed_steps(recording: Recording) -> Iterator[tuple[Step, bool]]:
    """From the last to the first, each with whether another view sees what it writes."""
    wanted = {recording.scores}
    for step in reversed(recording.steps):
        is_used = not wanted.isdisjoint(step.results)
        wanted.difference_update(step.results)
        written = {result.memory for result in step.results if step.writes}
        is_shared = bool(written) and any(value.memory in written for value in wanted)
        if is_used or is_shared:
            wanted.update(step.inputs)
            yield step, is_shared


class _Methods(TorchFunctionMode):
    """Such a mode also keeps attention layers off their fused path, which has no gradient."""

    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READING_METHODS:
            self._recorder.note_reading(self._recorder.value_of(args[0]))
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    def __init__(self, images: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Step] = []
        self.may_branch = False
        self._values = {_place(images): Value(None, images, from_images=True)}

    def value_of(self, tensor: Tensor) -> Value | Tensor:
        return self._values.get(_place(tensor), tensor)

    def note_reading(self, value: Value | Tensor) -> None:
        """A look at the images themselves is only a check of their range, as a rule."""
        self.may_branch |= isinstance(value, Value) and value.through_weights

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled() and _has_kernel(func.name(), _COMPOSITE):
            # Elsewhere autograd breaks these up.
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        step = Step(func, *tree_map_only(Tensor, self.value_of, (tuple(args), kwargs)))
        if func is aten.lift_fresh.default and not step.inputs:
            # A literal, which the model may go on to change.
            step = Step(aten.clone.default, (args[0].clone(),), {})
        result = func(*args, **kwargs)
        from_images = any(value.from_images for value in step.inputs)
        if from_images and step.writes and step.inputs:
            for value in self._values.values():
                value.from_images |= value.memory == step.inputs[0].memory
        for value in step.inputs:
            if step.name in _READS or (
                step.name == "aten.index" and value.seen.dtype == torch.bool
            ):
                self.note_reading(value)
        is_deep = any(value.through_weights for value in step.inputs)
        is_deep |= from_images and bool(_LAYERS.search(step.name))
        is_deep &= not _looks_for_faults(step)
        for tensor in (leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)):
            step.results.append(Value(step, tensor, from_images, is_deep))
            self._values[_place(tensor)] = step.results[-1]
        self.steps.append(step)
        return result


def _looks_for_faults(step: Step) -> bool:
    """As `assert scores.isfinite().all()` does, which no image that is scored could fail."""
    if step.name in ("aten.eq", "aten.ne"):
        first, second = step.arguments
        return first is second or (isinstance(second, float) and math.isinf(second))
    return step.name in ("aten.isnan", "aten.isinf", "aten.isfinite")


def _place(tensor: Tensor) -> tuple[Any, ...]:
    """Unlike an id, it outlasts `.data` and a round trip through NumPy."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
