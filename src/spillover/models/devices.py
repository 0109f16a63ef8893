"""Which device runs a network, in what precision, and how many images at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import torch

from spillover.batching import images_at_once
from spillover.errors import InputError, describe
from spillover.models.allocator import keeping_freed_memory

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
    """Whether the hardware multiplies bfloat16 natively; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def default_chunk(device: torch.device, size: tuple[int, int]) -> int:
    pixels = _CHUNK_PIXELS.get(device.type, _CHUNK_PIXELS["mps"])
    return images_at_once(pixels, size, _LARGEST_CHUNK)


@contextmanager
def own_modes(device: torch.device) -> Iterator[None]:
    """Leave the caller's autograd and autocast modes, and make float32 exact and repeatable."""
    with (
        keeping_freed_memory(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        _exact_matrix_products(),
    ):
        yield


@contextmanager
def _exact_matrix_products() -> Iterator[None]:
    """Torch keeps this choice twice: for each backend, and in an older setting for all of them."""
    libraries: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
    backends = [library.matmul for library in libraries]
    chosen = [backend.fp32_precision for backend in backends]
    if not {"tf32", "bf16"} & set(chosen):
        yield
        return
    overall = "highest"
    with suppress(RuntimeError):  # It refuses to answer if only a backend's was changed.
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(backends, chosen, strict=True):
            backend.fp32_precision = precision
