"""Replaying a network's passes from CUDA graphs.

On a small batch, a GPU finishes each layer before Python has launched the next. A graph launches
the same kernels all at once, and is kept only if it gives the very same results.
"""

import gc
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from spillover.support.randomness import draws_random_numbers

Forward = Callable[[Tensor], Tensor]

# Larger batches keep a GPU busy as they are.
_MOST_PIXELS = 128 * 224 * 224
# A graph holds on to its activations, so each may take only this share of the GPU's memory.
_MOST_MEMORY, _MOST_SHAPES = 1 / 16, 3
_POOLED_STREAMS = 32
# Recording costs about this many passes.
_PASSES_BEFORE_RECORDING = 5
_LIBRARIES = ("torch", "timm", "torchvision", "transformers", "spillover")
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_recordings: "WeakSet[_Recording]" = WeakSet()


def can_be_replayed(network: nn.Module) -> bool:
    """A replay runs no Python, and the user's own code may do something new on each call."""
    waiting: list[Any] = [network]
    seen = set()
    while waiting:
        if id(code := waiting.pop()) in seen:
            continue
        seen.add(id(code))
        if str(getattr(code, "__module__", "")).partition(".")[0] not in _LIBRARIES:
            return False
        if isinstance(code, torch.jit.ScriptModule | torch.fx.GraphModule):
            return False
        if isinstance(code, nn.Module):
            waiting += filter(callable, tree_leaves(vars(code)))
        elif not (inspect.isroutine(code) or inspect.isclass(code)):
            return False
    return True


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
        with suppress(torch.OutOfMemoryError, _Unsuitable):
            if not draws_random_numbers(lambda: forward(images)):
                self._recordings[images.shape] = _Recording(forward, images)


class _Recording:
    """The graphs of a forward and a backward pass, and the tensors that they read and write."""

    def __init__(self, forward: Forward, like: Tensor) -> None:
        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self._images = like.detach().clone()
        self._latest: Tensor | None = None
        # A failed capture would leave the GPU's random generator unusable, so try first.
        with _Trial() as trial:
            images = self._images.detach().requires_grad_()
            logits = forward(images)
            self._slopes = logits.detach().cos()
            expected = logits.detach(), *torch.autograd.grad(logits, images, self._slopes)
        self._constants = trial.constants
        self.stream = _unused_stream(like.device)
        _recordings.add(self)
        reserved = torch.cuda.memory_reserved(like.device)
        images = self._images.detach().requires_grad_()
        with _capturing(self._forward, self.stream):
            logits = forward(images)
        with _capturing(self._backward, self.stream, self._forward.pool()):
            (self._gradient,) = torch.autograd.grad(logits, images, self._slopes)
        self._logits = logits.detach()
        memory = torch.cuda.get_device_properties(like.device).total_memory
        if torch.cuda.memory_reserved(like.device) - reserved > _MOST_MEMORY * memory:
            raise _Unsuitable
        found = self.logits(self._images), self.gradient(self._images, self._slopes)
        if not all(map(torch.equal, found, expected)):
            raise _Unsuitable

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


def _unused_stream(device: torch.device) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream, which goes when a graph from that stream does."""
    held = {recording.stream for recording in list(_recordings)}
    for _ in range(_POOLED_STREAMS):
        if (stream := torch.cuda.Stream(device, priority=-1)) not in held:
            return stream
    raise _Unsuitable


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, stream: Any, pool: Any = None) -> Iterator[None]:
    with ExitStack() as undo:
        if gc.isenabled():
            # Destroying another graph would abort this capture.
            gc.disable()
            undo.callback(gc.enable)
        undo.enter_context(torch.cuda.stream(stream))
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        undo.callback(graph.capture_end)
        yield


class _Unsuitable(Exception):
    pass


class _Trial(TorchDispatchMode):
    """Stops at an operation that a graph cannot hold: one that moves values to or from the host."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.constants: list[Tensor] = []
        """What the pass read but did not make. A cache could free it under the graph."""
        self._addresses: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        read = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        tensors = [*read, *(value for value in tree_leaves(result) if isinstance(value, Tensor))]
        self.constants += (tensor for tensor in read if _address(tensor) not in self._addresses)
        self._addresses.update(map(_address, tensors))
        name = func.overloadpacket.__name__
        if name.startswith(("index", "_index")):
            waits = any(tensor.dtype == torch.bool for tensor in tensors)
        else:
            waits = not _READS_VALUES.isdisjoint(func.tags)
        copies = name in ("_to_copy", "copy_")
        on_host = any(tensor.is_cpu and (tensor.ndim or copies) for tensor in tensors)
        if waits or on_host or name == "lift_fresh":
            raise _Unsuitable
        return result


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
