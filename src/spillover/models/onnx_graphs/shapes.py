"""ONNX's operators that move values. Later versions take as inputs what were attributes."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def numbers(given: Tensor | Sequence[int]) -> list[int]:
    return given.reshape(-1).tolist() if isinstance(given, Tensor) else list(given)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sides = enumerate(numbers(shape))
    return x.reshape([side if side or allowzero else x.shape[axis] for axis, side in sides])


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    axes = numbers(axes)
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = numbers(starts), numbers(ends)
    axes = range(len(starts)) if axes is None else numbers(axes)
    steps = [1] * len(starts) if steps is None else numbers(steps)
    for axis, *ends_and_step in zip(axes, starts, ends, steps, strict=True):
        kept = range(x.shape[axis])[slice(*ends_and_step)]
        if kept.step < 0:
            x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64))
        else:
            x = torch.ops.aten.slice(x, axis, kept.start, kept.stop, kept.step)
    return x


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if not indices.ndim:
        return x.select(axis, int(indices))
    place: Any = (*[slice(None)] * (axis % x.ndim), indices.long())
    return x[place]


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 1) -> Any:
    return x.chunk(num_outputs, axis) if split is None else x.split(numbers(split), axis)


def _pad(
    x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Tensor:
    pads, axes = numbers(pads), range(x.ndim) if axes is None else numbers(axes)
    ends = {axis % x.ndim: pads[place :: len(axes)] for place, axis in enumerate(axes)}
    flat = [end for axis in reversed(range(x.ndim)) for end in ends.get(axis, (0, 0))]
    if mode == "constant":
        return F.pad(x, flat, value=0 if value is None else float(value))
    return F.pad(x, flat[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    return x.index_put(indices.unbind(-1), updates, accumulate=reduction == "add")


SHAPES: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Constant": lambda **given: torch.as_tensor(*given.values()),
    "ConstantOfShape": lambda shape, value=0.0: (
        torch.as_tensor(value).reshape(()).expand(numbers(shape))
    ),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "Range": lambda *ends: torch.arange(*(end.item() for end in ends)),
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(numbers(axes)),
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.permute(perm or [*reversed(range(x.ndim))]),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, numbers(shape))),
    "Tile": lambda x, repeats: x.repeat(numbers(repeats)),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices % x.shape[axis]),
    "GatherND": lambda x, indices, batch_dims=0: x[indices.unbind(-1)],
    "ScatterND": _scatter,
    "Pad": _pad,
    "SplitToSequence": lambda x, split, axis=0, keepdims=1: [*x.split(split.tolist(), axis)],
    "SequenceAt": lambda parts, place: parts[int(place)],
}
