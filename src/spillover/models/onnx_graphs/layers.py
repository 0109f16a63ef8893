"""ONNX's layers. Each function takes a node's inputs in order, and its attributes by name."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.models.onnx_graphs.shapes import numbers

Sides = Sequence[int] | None


def _window(
    x: Tensor, kernel: Sequence[int], strides: Sides, pads: Sides, dilations: Sides, auto_pad: str
) -> tuple[list[int], list[int], list[int], list[int]]:
    """The strides and dilations, and the padding before and after each side."""
    rank = len(kernel)
    strides, dilations = list(strides or [1] * rank), list(dilations or [1] * rank)
    pads = list(pads or [0] * 2 * rank)
    if not auto_pad.startswith("SAME"):
        return strides, dilations, pads[:rank], pads[rank:]
    sides = zip(x.shape[2:], kernel, strides, dilations, strict=True)
    totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in sides]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return strides, dilations, before, after


def _padded(x: Tensor, before: list[int], after: list[int], value: float = 0) -> Tensor:
    ends = [end for side in zip(before[::-1], after[::-1], strict=True) for end in side]
    return F.pad(x, ends, value=value)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sides = None,
    pads: Sides = None,
    dilations: Sides = None,
    group: int = 1,
    auto_pad: str = "",
    kernel_shape: Sides = None,
) -> Tensor:
    steps, gaps, before, after = _window(x, weight.shape[2:], strides, pads, dilations, auto_pad)
    if before != after:
        x, before = _padded(x, before, after), [0] * len(before)
    return torch.convolution(x, weight, bias, steps, before, gaps, False, [0] * len(gaps), group)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sides = None,
    pads: Sides = None,
    dilations: Sides = None,
    ceil_mode: int = 0,
    auto_pad: str = "",
    storage_order: int = 0,
) -> Any:
    steps, gaps, before, after = _window(x, kernel_shape, strides, pads, dilations, auto_pad)
    if before != after:
        x, before = _padded(x, before, after, -torch.inf), [0] * len(before)
    pool = getattr(F, f"max_pool{len(steps)}d")
    return pool(x, kernel_shape, steps, before, gaps, bool(ceil_mode))


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sides = None,
    pads: Sides = None,
    dilations: Sides = None,
    ceil_mode: int = 0,
    auto_pad: str = "",
    count_include_pad: int = 0,
) -> Any:
    steps, _, before, after = _window(x, kernel_shape, strides, pads, dilations, auto_pad)
    pool = getattr(F, f"avg_pool{len(steps)}d")
    if before == after:
        return pool(x, kernel_shape, steps, before, bool(ceil_mode), bool(count_include_pad))
    means, shares = (
        pool(_padded(each, before, after), kernel_shape, steps, 0, bool(ceil_mode))
        for each in (x, torch.ones(1, 1, *x.shape[2:]))
    )
    return means if count_include_pad else means / shares


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.T if transA else a, alpha * (b.T if transB else b)
    return a @ b if c is None else torch.addmm(beta * c, a, b)


def _layer_norm(
    x: Tensor, weight: Tensor, bias: Any = None, axis: int = -1, epsilon: float = 1e-5, **_: Any
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], weight, bias, epsilon)


def _resize(
    x: Tensor,
    _region: Any = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    antialias: int = 0,
    **_: Any,
) -> Any:
    if sizes is None or not sizes.numel():
        assert scales is not None
        sizes = (torch.tensor(x.shape[-2:]) * scales[-2:]).long()
    if mode == "nearest":
        return F.interpolate(x, numbers(sizes)[-2:])
    corners = coordinate_transformation_mode == "align_corners"
    size = numbers(sizes)[-2:]
    return F.interpolate(x, size, None, f"bi{mode}", corners, antialias=bool(antialias))


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Any = None, *, scale: Any = None, **options: int
) -> Tensor:
    causal = bool(options.get("is_causal"))
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale)


LAYERS: dict[str, Callable[..., Any]] = {
    "Conv": conv,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(tuple(range(2, x.ndim)), keepdim=True),
    "Gemm": gemm,
    "MatMul": torch.matmul,
    "Einsum": lambda *terms, equation: torch.einsum(equation, *terms),
    "Attention": _attention,
    "Resize": _resize,
    "BatchNormalization": lambda x, weight, bias, mean, variance, epsilon=1e-5, **_: F.batch_norm(
        x, mean, variance, weight, bias, eps=epsilon
    ),
    "InstanceNormalization": lambda x, weight, bias, epsilon=1e-5: F.group_norm(
        x, x.shape[1], weight, bias, epsilon
    ),
    "GroupNormalization": lambda x, weight, bias, num_groups, epsilon=1e-5, **_: F.group_norm(
        x, num_groups, weight, bias, epsilon
    ),
    "LayerNormalization": _layer_norm,
    "LpNormalization": lambda x, axis=-1, p=2: F.normalize(x, p, axis),
    "LRN": lambda x, size, alpha=1e-4, beta=0.75, bias=1.0: F.local_response_norm(
        x, size, alpha, beta, bias
    ),
    "Dropout": lambda x, *_, **_options: x,
    "Relu": torch.relu,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: x.where(x > 0, slope * x),
    "Elu": F.elu,
    "Selu": lambda x, **_: F.selu(x),
    "Gelu": F.gelu,
    "Mish": F.mish,
    "Softplus": F.softplus,
    "Sigmoid": torch.sigmoid,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: F.hardtanh(alpha * x + beta, 0, 1),
    "HardSwish": F.hardswish,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
}
