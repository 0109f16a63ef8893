"""Replaying a network's passes from CUDA graphs.

On a small batch, a GPU finishes each layer before Python has launched the next. A graph launches
the same kernels all at once, so the results do not change.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Forward = Callable[[Tensor], Tensor]

# Larger batches keep a GPU busy as they are, and a graph holds on to its activations' memory.
_MOST_PIXELS = 32 * 224 * 224
_MOST_SHAPES = 3
# Recording costs about this many passes.
_PASSES_BEFORE_RECORDING = 5
_LIBRARIES = ("torch", "timm", "torchvision", "transformers", "spillover")
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def can_be_replayed(network: nn.Module) -> bool:
    """A replay runs no Python, and the user's own code may do something new on each call."""
    return all(
        type(module).__module__.partition(".")[0] in _LIBRARIES
        and not isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule)
        and not any(value for name, value in vars(module).items() if name.endswith("_hooks"))
        and not any(
            getattr(value, "__module__", "").partition(".")[0] not in _LIBRARIES
            for value in vars(module).values()
            if callable(value)
        )
        for module in network.modules()
    )


class Replays(threading.local):
    """One network's graphs, for the shapes that keep coming back. Each thread has its own."""

    def __init__(self) -> None:
        self._passes: Counter[torch.Size] = Counter()
        self._recordings: dict[torch.Size, _Recording] = {}

    def __call__(self, forward: Forward, images: Tensor) -> Tensor:
        shape = images.shape
        wanted = images.requires_grad and torch.is_grad_enabled()
        if not wanted or shape.numel() // shape[1] > _MOST_PIXELS:
            return forward(images)
        self._passes[shape] += 1
        if self._passes[shape] == _PASSES_BEFORE_RECORDING:
            self._record(forward, images)
        if recording := self._recordings.get(shape):
            logits: Tensor = _Replay.apply(images, recording)
            return logits
        return forward(images)

    def _record(self, forward: Forward, images: Tensor) -> None:
        if len(self._recordings) == _MOST_SHAPES:
            oldest = next(iter(self._recordings))
            del self._recordings[oldest], self._passes[oldest]
        with suppress(torch.OutOfMemoryError, _NeedsTheHost):
            self._recordings[images.shape] = _Recording(forward, images)


class _Recording:
    """The graphs of a forward and a backward pass, and the tensors that they read and write."""

    def __init__(self, forward: Forward, like: Tensor) -> None:
        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self._images = like.detach().clone()
        self._latest: Tensor | None = None
        with _on_a_side_stream(like.device):
            # A failed capture would leave the GPU's random generator unusable, so try first.
            with _RefusingTheHost():  # type: ignore[no-untyped-call]
                trial = self._images.detach().requires_grad_()
                logits = forward(trial)
                self._slopes = torch.ones_like(logits)
                torch.autograd.grad(logits, trial, self._slopes)
            images = self._images.detach().requires_grad_()
            with _capturing(self._forward):
                logits = forward(images)
            with _capturing(self._backward, self._forward.pool()):
                (self._gradient,) = torch.autograd.grad(logits, images, self._slopes)
        self._logits = logits.detach()

    def logits(self, images: Tensor) -> Tensor:
        self._images.copy_(images)
        self._forward.replay()
        self._latest = images
        return self._logits.clone()

    def gradient(self, images: Tensor, slopes: Tensor) -> Tensor:
        if self._latest is not images:
            # Another pass has overwritten the activations.
            self.logits(images)
        self._slopes.copy_(slopes)
        self._backward.replay()
        self._latest = None
        return self._gradient.clone()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, recording: _Recording) -> Tensor:
        ctx.images, ctx.recording = images.detach(), recording
        return recording.logits(ctx.images)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None]:
        return ctx.recording.gradient(ctx.images, slopes), None


@contextmanager
def _on_a_side_stream(device: torch.device) -> Iterator[None]:
    """CUDA cannot capture its default stream."""
    usual, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    side.wait_stream(usual)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        usual.wait_stream(side)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any = None) -> Iterator[None]:
    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
    try:
        yield
    finally:
        graph.capture_end()


class _NeedsTheHost(Exception):
    pass


class _RefusingTheHost(TorchDispatchMode):
    """Stops at an operation that a graph cannot hold: one that moves values to or from the host."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, Tensor)]
        name = func.overloadpacket.__name__
        if name.startswith(("index", "_index")):
            waits = any(tensor.dtype == torch.bool for tensor in tensors)
        else:
            waits = not _READS_VALUES.isdisjoint(func.tags)
        copies = name in ("_to_copy", "copy_")
        on_host = any(tensor.is_cpu and (tensor.ndim or copies) for tensor in tensors)
        if waits or on_host or name == "lift_fresh":
            raise _NeedsTheHost
        return result
