"""Recorded operations as torch's own layers, which the fast copy knows how to speed up."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn


def layer_for(name: str, arguments: Sequence[Any]) -> tuple[nn.Module, Any] | None:
    """The layer and its input, if the operation is one with fixed weights."""
    call: Any = (name, *arguments)
    match call:
        case "aten.relu", inputs:
            return nn.ReLU(), inputs
        case (
            "aten.convolution",
            x,
            Tensor(ndim=4) as w,
            None | Tensor() as b,
            *shape,
            False,
            _,
            n,
        ):
            return convolution(w, b, shape, n), x
        case "aten.addmm", Tensor(ndim=1) as bias, inputs, Tensor() as weight:
            return (linear(weight.T, bias), inputs) if len(bias) == weight.shape[1] else None
        case "aten.mm", inputs, Tensor() as weight:
            return linear(weight.T, None), inputs
        case "aten.native_batch_norm", inputs, *fixed, False, _, eps if all(
            isinstance(each, Tensor) for each in fixed
        ):
            return _batch_norm(*fixed, eps=eps), inputs
    return None


def convolution(
    weight: Tensor, bias: Tensor | None, shape: Sequence[Any], groups: int
) -> nn.Module:
    """`shape` is the stride, the padding and the dilation."""
    outputs, inputs, *kernel = weight.shape
    size, stride, padding, dilation = ((each[0], each[-1]) for each in (kernel, *shape))
    layer = nn.Conv2d(
        inputs * groups, outputs, size, stride, padding, dilation, groups, device="meta"
    )
    return _holding(layer, weight, bias)


def linear(weight: Tensor, bias: Tensor | None) -> nn.Module:
    return _holding(nn.Linear(weight.shape[1], len(weight), device="meta"), weight, bias)


def _batch_norm(*fixed: Tensor, eps: float) -> nn.Module:
    layer = nn.BatchNorm2d(len(fixed[0]), eps)
    weight, bias, layer.running_mean, layer.running_var = fixed
    return _holding(layer, weight, bias)


def _holding(layer: Any, weight: Tensor, bias: Tensor | None) -> nn.Module:
    layer.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    layer.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    return layer.eval()  # type: ignore[no-any-return]
