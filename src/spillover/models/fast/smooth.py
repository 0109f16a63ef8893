"""SiLUs and GELUs that keep their slopes, on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from spillover.models.fast.elementwise import layout_for_kernel
from spillover.models.kernels.gates import normal_gate, sigmoid_gate
from spillover.models.network import Network

Kernel = Callable[[Any, Any], None]

# By name, since transformers may not be installed. A subclass may do more, and so is left alone.
_KERNELS: dict[str, Kernel] = {
    "torch.nn.modules.activation.SiLU": sigmoid_gate,
    "torch.nn.modules.activation.GELU": normal_gate,
    "timm.layers.activations.Swish": sigmoid_gate,
    "timm.layers.activations.GELU": normal_gate,
    "transformers.activations.SiLUActivation": sigmoid_gate,
    "transformers.activations.GELUActivation": normal_gate,
}


def has_smooth_activations(network: Network) -> bool:
    return any(map(_is_smooth, network.backbone.modules()))


def keep_slopes(network: Network) -> None:
    for module in filter(_is_smooth, network.backbone.modules()):
        vars(module)["plain"] = type(module)
        module.__class__ = _Smooth


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _is_smooth(module: nn.Module) -> bool:
    return _name(type(module)) in _KERNELS and getattr(module, "approximate", "none") == "none"


class _Smooth(nn.Module):
    plain: type[nn.Module]

    def forward(self, input: Tensor) -> Any:
        if input.dtype != torch.float32 or not layout_for_kernel(input):
            return self.plain.forward(self, input)
        in_place = getattr(self, "inplace", False)
        return _Gate.apply(input if in_place else input.clone(), _KERNELS[_name(self.plain)])


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, kernel: Kernel) -> Tensor:
        ctx.mark_dirty(values)
        slopes = torch.empty_like(values)
        kernel(values.numpy().ravel("K"), slopes.numpy().ravel("K"))
        ctx.save_for_backward(slopes)
        return values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.saved_tensors[0] * gradient, None
