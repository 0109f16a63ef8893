"""ONNX's and ONNX Runtime's quantised operators, on the real numbers that integers stand for.

A quantised activation stays a float here. It is kept within its range, but is not rounded.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.models.onnx_graphs.layers import LAYERS, average_pool, conv, gemm

_NO_ZERO = torch.zeros((), dtype=torch.uint8)


def _along(values: Tensor, axis: int, like: Tensor) -> Tensor:
    if values.numel() == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (like.ndim - 1 - axis % like.ndim))


def _real(x: Tensor, scale: Any, *zero: Any, axis: int = 1, **_: Any) -> Tensor:
    if x.is_floating_point():
        return x
    offset = sum(_along(each.float(), axis, x) for each in zero if each is not None)
    return (x.float() - offset) * _along(torch.as_tensor(scale), axis, x)


def _limited(x: Tensor, scale: Tensor, zero: Tensor | None = None, **_: Any) -> Tensor:
    zero = _NO_ZERO if zero is None else zero
    levels, step = torch.iinfo(zero.dtype), float(scale)
    return F.hardtanh(x, (levels.min - int(zero)) * step, (levels.max - int(zero)) * step)


def quantise_weights(
    x: Tensor, scale: Tensor, zero: Tensor = _NO_ZERO, axis: int = 1, **_: Any
) -> Tensor:
    levels = (x / _along(scale, axis, x)).round() + _along(zero, axis, x)
    return levels.clamp(torch.iinfo(zero.dtype).min, torch.iinfo(zero.dtype).max).to(zero.dtype)


def _conv(*given: Any, **options: Any) -> Tensor:
    inputs, weights, result, bias = given[:3], given[3:6], given[6:8], given[8:]
    offsets = [each * inputs[1] * weights[1] for each in bias if each is not None]
    return _limited(conv(_real(*inputs), _real(*weights, axis=0), *offsets, **options), *result)


def _gemm(*given: Any, **options: Any) -> Tensor:
    inputs, weights, (bias, *result) = given[:3], given[3:6], given[6:] or [None]
    matrix = _real(*weights, axis=0 if options.get("transB") else 1)
    offsets = None if bias is None else bias * inputs[1] * weights[1]
    product = gemm(_real(*inputs), matrix, offsets, **options)
    return _limited(product, *result) if result else product


def _of_one(function: Callable[..., Tensor], *given: Any, **options: Any) -> Tensor:
    x = _real(*given[:3])
    options.pop("opset", None)
    if options.pop("channels_last", 0):
        return _limited(function(x.movedim(-1, 1), **options).movedim(1, -1), *given[3:])
    return _limited(function(x, **options), *given[3:])


def _of_two(function: Callable[..., Tensor], *given: Any) -> Tensor:
    return _limited(function(_real(*given[:3]), _real(*given[3:6], axis=-1)), *given[6:])


def _concat(scale: Tensor, zero: Tensor, *given: Any, axis: int) -> Tensor:
    parts = [_real(*given[start : start + 3]) for start in range(0, len(given), 3)]
    return _limited(torch.cat(parts, axis), scale, zero)


QUANTISED: dict[str, Callable[..., Any]] = {
    "QuantizeLinear": _limited,
    "DequantizeLinear": _real,
    # Its range covers all values, and the graph goes on to multiply by its scale.
    "DynamicQuantizeLinear": lambda x: (x, torch.ones(()), _NO_ZERO),
    "ConvInteger": lambda x, weight, zero=None, weight_zero=None, **options: conv(
        _real(x, 1.0, zero), _real(weight, 1.0, weight_zero, axis=0), **options
    ),
    "MatMulInteger": lambda a, b, a_zero=None, b_zero=None: (
        _real(a, 1.0, a_zero) @ _real(b, 1.0, b_zero, axis=-1)
    ),
    "QLinearConv": _conv,
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "QLinearMatMul": partial(_of_two, torch.matmul),
    "QLinearAdd": partial(_of_two, torch.add),
    "QLinearMul": partial(_of_two, torch.mul),
    "QLinearAveragePool": partial(_of_one, average_pool),
    **{
        f"QLinear{name}": partial(_of_one, LAYERS[name])
        for name in ("GlobalAveragePool", "Sigmoid", "LeakyRelu", "Softmax")
    },
}
