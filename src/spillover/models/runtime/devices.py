"""Which device runs a network, in what precision, and how many images at a time."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Literal

import llvmlite.binding as llvm
import torch

from spillover.models.kernels.direct import has_onednn
from spillover.models.runtime.allocator import keeping_freed_memory
from spillover.models.runtime.exactness import exact_on_cpu, exact_on_cuda, tf32_on_cuda
from spillover.support.errors import InputError, describe
from spillover.support.tensors import images_at_once

Precision = Literal["auto", "float32"]

# Pixels in a chunk. A CPU is fastest while activations stay in its cache; a GPU needs filling.
_CHUNK_PIXELS = {"cpu": 4 * 299 * 299, "cuda": 128 * 224 * 224, "mps": 32 * 224 * 224}
_LARGEST_CHUNK = 1024


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one at hand."""
    if name is None or name == "auto":
        available = torch.accelerator.current_accelerator(check_available=True)
        return available or torch.device("cpu")
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {str(name)!r} cannot be used here ({describe(error)[:160]}). "
            "Choose cpu, cuda, cuda:N or mps, or leave it out."
        ) from error


def fast_at_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 faster than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and has_onednn() and _cpu_is_fast_at_bfloat16()


@cache
def _cpu_is_fast_at_bfloat16() -> bool:
    """Without AMX, which a virtual machine may hide, Intel's runs at half its float32 speed."""
    # Torch's releases have no public way in common to ask this. Only AMD's have SSE4a.
    supported = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return bool(supported() and (torch.cpu._is_amx_tile_supported() or _has("sse4a")))


def _has(feature: str) -> bool:
    return bool(llvm.get_host_cpu_features().get(feature))


def has_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and fast_at_bfloat16(device)


def rounding(to_tf32: bool) -> AbstractContextManager[None]:
    return tf32_on_cuda() if to_tf32 else nullcontext()


def default_chunk(device: torch.device, size: tuple[int, int]) -> int:
    pixels = _CHUNK_PIXELS.get(device.type, _CHUNK_PIXELS["mps"])
    return images_at_once(pixels, size, _LARGEST_CHUNK)


@contextmanager
def own_modes(device: torch.device) -> Iterator[None]:
    """Leave the caller's autograd and autocast modes, and make float32 exact and repeatable."""
    with (
        keeping_freed_memory() if device.type == "cpu" else nullcontext(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        exact_on_cpu(),
        exact_on_cuda() if device.type == "cuda" else nullcontext(),
    ):
        yield
