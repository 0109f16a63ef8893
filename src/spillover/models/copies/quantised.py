"""torch's quantised operations, on the real numbers that their integers stand for.

Activations are kept within their range, which is how a fused ReLU acts, but are not rounded.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.models.copies import layers
from spillover.models.copies.recording import NoCopy
from spillover.models.copies.straight import same

Call = tuple[Callable[..., Any], Sequence[Any]]

# Each with the number of its arguments that are not the result's scale and zero point.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "aten.quantize_per_tensor": (same, 1),
    "aten.dequantize": (same, 1),
    "aten.quantized_max_pool2d": (F.max_pool2d, 6),
    "quantized.max_pool2d": (F.max_pool2d, 6),
    "quantized.add": (torch.add, 2),
    "quantized.add_scalar": (torch.add, 2),
    "quantized.mul": (torch.mul, 2),
    "quantized.mul_scalar": (torch.mul, 2),
    "quantized.matmul": (torch.matmul, 2),
    "quantized.cat": (torch.cat, 2),
    "quantized.softmax": (torch.softmax, 2),
    "quantized.sigmoid": (torch.sigmoid, 1),
    "quantized.relu6": (F.relu6, 1),
    "quantized.hardswish": (F.hardswish, 1),
    "quantized.leaky_relu": (F.leaky_relu, 2),
    "quantized.layer_norm": (F.layer_norm, 5),
}


def is_quantised(name: str) -> bool:
    return name.startswith("quantized") or name in _FUNCTIONS


def in_floats(name: str, arguments: Sequence[Any]) -> Call:
    """What to call in place of the operation, before any ReLU of its own."""
    plain = name.replace("_relu", "") if name != "quantized.leaky_relu" else name
    inputs, *others = arguments
    if plain in _FUNCTIONS:
        function, count = _FUNCTIONS[plain]
        return function, arguments[:count]
    if plain.startswith("quantized.linear"):
        weight, bias = torch.ops.quantized.linear_unpack(others[0])
        return layers.linear(weight.dequantize(), bias), [inputs]
    if plain == "quantized.conv2d":
        (weight, bias), packed = others[0].unpack(), others[0]
        shape = packed.stride(), packed.padding(), packed.dilation()
        return layers.convolution(weight.dequantize(), bias, shape, packed.groups()), [inputs]
    if plain == "quantized.batch_norm2d":
        weight, bias, mean, variance, eps = others[:5]
        return F.batch_norm, [inputs, mean, variance, weight, bias, False, 0.0, eps]
    # Those of `torch.export`, whose integers are plain tensors that do not say their range.
    if plain == "quantized_decomposed.quantize_per_tensor":
        scale, zero, low, high = others[:4]
        return torch.clamp, [inputs, (low - zero) * scale, (high - zero) * scale]
    if plain == "quantized_decomposed.dequantize_per_tensor":
        return same, [inputs]
    raise NoCopy(f"it uses the operation {name}")


def range_of(name: str, result: Tensor) -> tuple[float, float]:
    """Of the values that the operation can give."""
    low, high = -torch.inf, torch.inf
    if result.is_quantized:
        levels, scale, zero = torch.iinfo(result.dtype), result.q_scale(), result.q_zero_point()
        low, high = (levels.min - zero) * scale, (levels.max - zero) * scale
    rectifies = "_relu" in name and "leaky" not in name
    return max(low, 0.0) if rectifies else low, high
