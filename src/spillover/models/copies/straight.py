"""Steps that have no useful gradient, as steps that pass it straight through.

Athalye, Carlini and Wagner, "Obfuscated Gradients Give a False Sense of Security: Circumventing
Defenses to Adversarial Examples". Whole numbers that come from pixels are carried as floats.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _through(exact: Tensor, smooth: Tensor) -> Tensor:
    return exact.detach() + (smooth - smooth.detach())


def rounded(values: Tensor, decimals: int = 0) -> Tensor:
    return _through(values.round(decimals=decimals), values)


def floored(values: Tensor) -> Tensor:
    return _through(values.floor(), values)


def raised(values: Tensor) -> Tensor:
    return _through(values.ceil(), values)


def truncated(values: Tensor) -> Tensor:
    return _through(values.trunc(), values)


def divided(values: Tensor, by: Any, rounding_mode: str | None = "floor") -> Tensor:
    exact = torch.div(values, by, rounding_mode=rounding_mode)
    return _through(exact, values / by) if rounding_mode else exact


def remainder(values: Tensor, by: Any) -> Any:
    """What a rounding takes away, which so has no gradient."""
    return values.detach() % by


def shifted_right(values: Tensor, bits: Any) -> Tensor:
    return divided(values, 2**bits)


def shifted_left(values: Tensor, bits: Any) -> Any:
    return values * 2**bits


def masked(values: Tensor, mask: Any) -> Tensor:
    return _through((values.long() & mask).to(values.dtype), values)


def same(values: Tensor, *_: Any, **_options: Any) -> Tensor:
    return values


STRAIGHT: dict[str, Callable[..., Tensor]] = {
    "aten.round": rounded,
    "aten.floor": floored,
    "aten.ceil": raised,
    "aten.trunc": truncated,
    "aten.floor_divide": divided,
    "aten.remainder": remainder,
    "aten.fmod": remainder,
    "aten.__rshift_": shifted_right,
    "aten.__lshift_": shifted_left,
    "aten.bitwise_right_shift": shifted_right,
    "aten.bitwise_left_shift": shifted_left,
    "aten.bitwise_and": masked,
    "aten.detach": same,
    "aten.lift_fresh": same,
}
