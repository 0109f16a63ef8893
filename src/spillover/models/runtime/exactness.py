"""Setting aside torch's switches that round float32 to TF32 or bfloat16, or vary its results.

Torch keeps the rounding twice: in a tree of `fp32_precision` values, where "none" follows the
parent, and in older switches that refuse to be read once the two disagree. All are the whole
process's, so only those that bear on the device and are not exact already are touched.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from spillover.support.process.sharing import SharedChange, set_until
from spillover.support.randomness import holds_the_globals

_ROUNDED = ("tf32", "bf16")
_backends: Any = torch.backends
_on_cpu, _on_cuda = SharedChange(), SharedChange()


def exact_on_cpu() -> AbstractContextManager[None]:
    return _on_cpu.made(_make_cpu_exact)


def exact_on_cuda() -> AbstractContextManager[None]:
    return _on_cuda.made(_make_cuda_exact)


@contextmanager
def tf32_on_cuda() -> Iterator[None]:
    """Within `exact_on_cuda`, let products round to TF32, unless that could reach other threads."""
    with ExitStack() as undo:
        if holds_the_globals():
            _set_cublas(undo, tf32=True)
            _set_cudnn(undo, tf32=True)
        yield


def _make_cpu_exact(undo: ExitStack) -> None:
    for switch in (_backends.mkldnn.matmul, _backends.mkldnn.conv, _backends.mkldnn.rnn):
        if switch.fp32_precision in _ROUNDED:
            _restore_later(undo, switch)
            switch.fp32_precision = "ieee"


def _make_cuda_exact(undo: ExitStack) -> None:
    """The older switches are set too, since `cudnn.flags` and `torch.compile` read them."""
    cudnn, matmul = _backends.cudnn, _backends.cuda.matmul
    for name, value in (("enabled", True), ("benchmark", False), ("deterministic", True)):
        set_until(undo, cudnn, name, value)
    if matmul.fp32_precision in _ROUNDED:
        _set_cublas(undo, tf32=False)
    if cudnn.conv.fp32_precision in _ROUNDED or cudnn.rnn.fp32_precision in _ROUNDED:
        _set_cudnn(undo, tf32=False)


def _set_cublas(undo: ExitStack, *, tf32: bool) -> None:
    matmul = _backends.cuda.matmul
    # Restoring the older switch overwrites both of these.
    _restore_later(undo, matmul, _backends.mkldnn.matmul)
    matmul.fp32_precision = "ieee"
    undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    matmul.allow_tf32 = tf32


def _set_cudnn(undo: ExitStack, *, tf32: bool) -> None:
    cudnn = _backends.cudnn
    _restore_later(undo, cudnn.conv, cudnn.rnn)
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:  # It disagrees with the two that were just set.
        allowed = True
    undo.callback(setattr, cudnn, "allow_tf32", allowed)
    cudnn.allow_tf32 = tf32
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if tf32 else "ieee"


def _restore_later(undo: ExitStack, *switches: Any) -> None:
    for switch in switches:
        undo.callback(_restore, switch, _own_value(switch), switch.fp32_precision)


def _own_value(switch: Any) -> str:
    """Reading gives the parent's value in place of "none", so the parents are cleared first."""
    with ExitStack() as undo:
        set_until(undo, _backends, "fp32_precision", "none")
        set_until(undo, _backends.cudnn, "fp32_precision", "none")
        # oneDNN's own attribute would set the root.
        earlier = _backends.mkldnn.set_flags(_fp32_precision="none")[-1]
        undo.callback(_backends.mkldnn.set_flags, _fp32_precision=earlier)
        return str(switch.fp32_precision)


def _restore(switch: Any, own: str, effective: str) -> None:
    switch.fp32_precision = own
    if own == "tf32" != effective:
        # cuDNN's first value, which cannot be set: TF32 unless a parent says otherwise.
        switch.fp32_precision = "none"
