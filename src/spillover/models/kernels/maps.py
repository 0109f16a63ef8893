"""Differentiable steps on a GPU's feature maps, each in one pass through memory."""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

RUN = 8
RECTIFIERS = ("relu", "relu6")
_BLOCK, _MOST_RUNS = 256, 2**31 - 2**16
_LAST = torch.channels_last


@cache
def has_triton(device: torch.device) -> bool:
    """It needs a C compiler, a folder for its cache and a GPU that it knows."""
    try:
        ones = torch.ones(1, RUN, 1, 1, device=device)
        return bool(finish(ones, None, ones.flatten(), None, "relu")[0].sum() == 2 * RUN)
    except Exception:
        return False


def fits(maps: Tensor) -> bool:
    return (
        maps.ndim == 4
        and maps.dtype in (torch.float32, torch.bfloat16)
        and maps.shape[1] % RUN == 0
        and 0 < maps.numel() < RUN * _MOST_RUNS
        and maps.is_contiguous(memory_format=_LAST)
    )


def finish(
    raw: Tensor, scale: Tensor | None, bias: Tensor, shortcut: Tensor | None, activation: str
) -> tuple[Tensor, Tensor]:
    """activation(raw · scale + bias + shortcut), twice: the two gradients are summed on the way."""
    results: tuple[Tensor, Tensor] = _Finish.apply(raw, scale, bias, shortcut, activation)
    return results


class Window(NamedTuple):
    side: int
    stride: int
    pad: int

    def count(self, length: int) -> int:
        return (length + 2 * self.pad - self.side) // self.stride + 1


def slide(maps: Tensor, window: Window, weights: Tensor | None = None) -> Tensor:
    """Each window's maximum, or its sum with side × side × channels `weights`."""
    result: Tensor = _Slide.apply(maps, window, weights)
    return result


def _launch(name: str, written: Tensor, tensors: tuple[Tensor | None, ...], *others: Any) -> None:
    kernel = getattr(import_module("spillover.models.kernels.triton_source"), name)
    count, width = written.numel() // RUN, written.shape[1] // RUN
    with torch.cuda.device_of(written):
        kernel[(-(-count // _BLOCK),)](*tensors, count, width, *others, _BLOCK)


def _empty(like: Tensor, shape: Any = None, dtype: torch.dtype | None = None) -> Tensor:
    shape, dtype = shape or like.shape, dtype or like.dtype
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=_LAST)


class _Finish(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, raw: Tensor, scale: Any, bias: Tensor, shortcut: Any, activation: str
    ) -> Any:
        output, marks = _empty(raw), None
        if activation in RECTIFIERS and any(ctx.needs_input_grad):
            marks = raw.new_empty(raw.numel() // RUN, dtype=torch.uint8)
        _launch("finish", output, (raw, scale, bias, shortcut, output, marks), activation)
        ctx.save_for_backward(raw if marks is None else marks, scale, bias)
        ctx.activation = activation
        ctx.set_materialize_grads(False)
        return output, output.detach()

    @staticmethod
    def backward(ctx: Any, *given: Any) -> Any:
        first, second, *_ = *(each for each in given if each is not None), None, None
        if first is None:
            return (None,) * 5
        first, pitch = _with_pitch(first)
        second = second if second is None else second.contiguous(memory_format=_LAST)
        output = _empty(first)
        tensors = (first, second, *ctx.saved_tensors, output)
        _launch("finish_backward", output, tensors, pitch // RUN, ctx.activation)
        return output, None, None, output if ctx.needs_input_grad[3] else None, None


def _with_pitch(slopes: Tensor) -> tuple[Tensor, int]:
    """How far apart its pixels lie. A concatenation's gradient comes as a slice of channels."""
    _, channels, high, wide = slopes.shape
    pitch = slopes.stride(3)
    if pitch % RUN == 0 and slopes.stride() == (high * wide * pitch, 1, wide * pitch, pitch):
        return slopes, pitch
    return slopes.contiguous(memory_format=_LAST), channels


class _Slide(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, window: Window, weights: Tensor | None) -> Tensor:
        output = _empty(maps, (*maps.shape[:2], *map(window.count, maps.shape[2:])))
        winners = _empty(output, dtype=torch.uint8) if weights is None else None
        ctx.window, ctx.shape, ctx.kept = window, maps.shape, (weights, winners)
        return _slid(ctx, maps, output, backward=False)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> Any:
        slopes = slopes.contiguous(memory_format=_LAST)
        return _slid(ctx, slopes, _empty(slopes, ctx.shape), backward=True), None, None


def _slid(ctx: Any, source: Tensor, output: Tensor, *, backward: bool) -> Tensor:
    (side, stride, pad), sides = ctx.window, (*output.shape[2:], *source.shape[2:])
    _launch("slide", output, (source, *ctx.kept, output), *sides, pad, side, stride, backward)
    return output
