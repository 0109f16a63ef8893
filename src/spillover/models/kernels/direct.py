"""oneDNN's kernels, called directly so that weights are laid out once or not at all.

Torch leaves float32 matrix products to MKL, which runs at half this speed on AMD's AVX-512. With
AVX2 alone, MKL is the faster one.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

# With fewer, the call costs more than it saves.
_FEWEST_WEIGHTS = 2**15
_NO_ACTIVATION: Any = "none", [], ""
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_onednn() -> bool:
    """Whether torch was built with it, and the caller has left it on."""
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


class DirectKernel:
    """A convolution of channels-last inputs. `weight` is called whenever they have a new shape."""

    def __init__(
        self,
        weight: Callable[[], Tensor],
        bias: Tensor | None = None,
        padding: Sequence[int] = (0, 0),
        stride: Sequence[int] = (1, 1),
        groups: int = 1,
    ) -> None:
        self._weight, self._bias = weight, bias if bias is None else bias.contiguous()
        self._geometry = list(padding), list(stride), [1, 1], groups
        self._packed: dict[tuple[torch.Size, int], Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        call = inputs.shape, torch.get_num_threads()
        if call not in self._packed:
            self._packed[call] = self._pack(inputs.shape)
        outputs: Tensor = torch.ops.mkldnn._convolution_pointwise.default(
            inputs, self._packed[call], self._bias, *self._geometry, *_NO_ACTIVATION
        )
        return outputs

    def _pack(self, shape: torch.Size) -> Tensor:
        """oneDNN's layout depends on shape and threads, and it slowly redoes a wrong one."""
        plain = self._weight().contiguous(memory_format=torch.channels_last)
        packed = torch.ops.mkldnn._reorder_convolution_weight(plain, *self._geometry, shape)
        layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
        return self._by_layout.setdefault(layout, packed)


def is_worth_calling_directly(weight: Tensor) -> bool:
    """For a linear layer's weights."""
    usual = _HAS_AVX512 and weight.is_cpu and weight.dtype in (torch.float32, torch.bfloat16)
    gains = usual and not weight.requires_grad and weight.numel() >= _FEWEST_WEIGHTS
    return gains and has_onednn() and _multiplies(_linear_operator(), weight.dtype)


def _linear_operator() -> Any:
    return getattr(getattr(torch.ops.mkldnn, "_linear_pointwise", None), "default", None)


@cache
def _multiplies(operator: Any, dtype: torch.dtype) -> bool:
    """The operator is private to torch, and attacks call it outside any checked rewrite."""
    # Small whole numbers, whose sums are exact in any order and either type.
    inputs = (torch.arange(32, device="cpu") % 5 - 2).view(2, 4, 4).to(dtype)
    weight, bias = inputs[1], inputs[0, 1]
    try:
        return all(
            torch.equal(operator(*case, *_NO_ACTIVATION), F.linear(*case).to(dtype))
            for case in [(inputs, weight, bias), (inputs.mT, weight.T, None)]
        )
    except Exception:
        return False


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if is_worth_calling_directly(weight) and (bias is None or _is_plain(bias, len(weight))):
        return cast(Tensor, _Linear.apply(inputs.to(weight.dtype), weight, bias))
    return F.linear(inputs, weight, bias)


def _is_plain(bias: Tensor, outputs: int) -> bool:
    """oneDNN reads one value for each output, whatever the tensor's shape and strides."""
    return bias.shape == (outputs,) and bias.is_contiguous() and not bias.requires_grad


def separable(images: Tensor, rows: Tensor, columns: Tensor, directly: bool = True) -> Tensor:
    """rows · x · columnsᵀ for each plane x."""
    if directly and is_worth_calling_directly(rows):
        return linear(linear(images, columns).mT, rows).mT.contiguous()
    return rows @ (images @ columns.T)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        ctx.weight = weight
        # Autograd would forbid changing it in place, if it knew it for a view.
        return _linear_operator()(inputs, weight, bias, *_NO_ACTIVATION).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Linear.apply(gradient, ctx.weight.T, None), None, None
