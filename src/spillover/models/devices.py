"""Which device runs a network, in what precision, and how many images at a time."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from spillover.errors import InputError, describe

Precision = Literal["auto", "float32"]

# Pixels in a chunk. A CPU is fastest while activations stay in its cache; a GPU needs filling.
_CHUNK_PIXELS = {"cpu": 4 * 224 * 224, "cuda": 128 * 224 * 224, "mps": 32 * 224 * 224}
_LARGEST_CHUNK = 1024
# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, the last at its greatest.
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**27, -3: 2**25}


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
    """Whether the hardware multiplies bfloat16 natively; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def default_chunk(device: torch.device, size: tuple[int, int]) -> int:
    """A power of two, so that chunks tile a shard."""
    fitting = _CHUNK_PIXELS.get(device.type, _CHUNK_PIXELS["mps"]) // (size[0] * size[1])
    return min(1 << (max(fitting, 1).bit_length() - 1), _LARGEST_CHUNK)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the system, to be faulted in again.

    It lasts for the whole process, so only the command line asks for it.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def own_modes(device: torch.device) -> Iterator[None]:
    """Leave the caller's autograd and autocast modes, and make cuDNN exact and repeatable."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
    ):
        yield
