"""ONNX's operators on each value, and along axes. All floats are float32 here."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.models.onnx_graphs.shapes import numbers

# By ONNX's numbers for types.
_WHOLE = {2: torch.uint8, 3: torch.int8, 4: torch.int32, 5: torch.int16, 6: torch.int32}
_TYPES = _WHOLE | {7: torch.int64, 9: torch.bool, 12: torch.int64, 13: torch.int64}
_SAME_IN_TORCH = (
    "Abs Ceil Cos Erf Exp Floor IsNaN Log Neg Reciprocal Round Sign Sin Sqrt Tanh Where"
)


def _divided(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if not x.is_floating_point():
        return x.clamp(min, max)
    low, high = -torch.inf if min is None else min, torch.inf if max is None else max
    return F.hardtanh(x, float(low), float(high))


def _reduced(
    how: Callable[..., Tensor],
    x: Tensor,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    axes = [] if axes is None else numbers(axes)
    if noop_with_empty_axes and not axes:
        return x
    return how(x, dim=axes or [*range(x.ndim)], keepdim=bool(keepdims))


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in dim), reverse=True):
        x = x.prod(axis, keepdim)
    return x


ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_IN_TORCH.split()},
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divided,
    "Pow": lambda x, power: x ** (power.item() if power.numel() == 1 else power),
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a % b,
    "Sum": lambda *terms: reduce(operator.add, terms),
    "Max": lambda *terms: reduce(torch.maximum, terms),
    "Min": lambda *terms: reduce(torch.minimum, terms),
    "Clip": _clip,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Not": operator.invert,
    "Cast": lambda x, to, **_: x.to(_TYPES.get(to, torch.float32)),
    "CastLike": lambda x, like, **_: x.to(like.dtype),
    "ReduceMean": partial(_reduced, torch.mean),
    "ReduceSum": partial(_reduced, torch.sum),
    "ReduceMax": partial(_reduced, torch.amax),
    "ReduceMin": partial(_reduced, torch.amin),
    "ReduceProd": partial(_reduced, _product),
    "ReduceL2": partial(_reduced, torch.linalg.vector_norm),
    "ReduceSumSquare": lambda x, *axes, **options: _reduced(torch.sum, x * x, *axes, **options),
}
