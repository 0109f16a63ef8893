"""A counter-based generator with one stream for each image.

A value is SplitMix64's output function of (the image's key, a counter). No state is shared between
images, so draws do not depend on batch size, order or device, and global random state is unused.
"""

import math
import pickle
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
import xxhash
from numba.extending import register_jitable
from torch import Tensor

from spillover.support.process import generators
from spillover.support.process.compiling import compiled
from spillover.support.process.sharing import is_alone, is_claimed


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


_GOLDEN = _signed(0x9E3779B97F4A7C15)
_MULTIPLIERS = (_signed(0xBF58476D1CE4E5B9), _signed(0x94D049BB133111EB))
_BITS = 23
_thread = threading.local()


def _hash(value: object) -> int:
    return _signed(xxhash.xxh3_64_intdigest(repr(value).encode()))


@register_jitable
def _fold(words: Any, shift: int) -> Any:
    # Signed words shift arithmetically; the mask makes the shift logical.
    return words ^ (words >> shift & (1 << 64 - shift) - 1)


@register_jitable
def _mix(words: Any) -> Any:
    return _fold(_fold(_fold(words, 30) * _MULTIPLIERS[0], 27) * _MULTIPLIERS[1], 31)


@register_jitable
def _bits(keys: Any, counters: Any) -> Any:
    """Of tensors or, in a compiled loop, of two numbers."""
    return _mix(keys + counters * _GOLDEN) & (1 << _BITS) - 1


@compiled()
def _fill(values: Any, keys: Any, first: int) -> None:
    """One pass through memory, where torch would take fifteen."""
    for row, key in enumerate(keys):
        for column in range(values.shape[1]):
            values[row, column] = np.int32(_bits(key, first + column))


class Draws:
    """Random numbers for a batch. Every method returns one row an image, and new values a call."""

    def __init__(self, keys: Tensor) -> None:
        self._keys = keys
        self._used = 0

    @classmethod
    def for_images(
        cls, seed: int, ids: Iterable[object], device: torch.device | None = None
    ) -> Self:
        keys = [_hash((int(seed), str(image_id))) for image_id in ids]
        return cls(torch.tensor(keys, dtype=torch.int64, device=device))

    def __getitem__(self, rows: slice | Tensor) -> "Draws":
        """The streams of some images, from their start."""
        return Draws(self._keys[rows])

    def to(self, device: torch.device) -> "Draws":
        """The same streams, from their start."""
        return Draws(self._keys.to(device))

    def fork(self, *labels: str | int, copy: Tensor | None = None) -> "Draws":
        """Independent streams named by `labels` and, if given, each row's copy number."""
        keys: Tensor = _mix(self._keys ^ _hash(labels))
        return Draws(keys if copy is None else _mix(keys + (copy + 1) * _GOLDEN))

    def seeds(self) -> list[int]:
        """One for each image, for code that draws from the global generators."""
        return (self._keys & (1 << 62) - 1).tolist()

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        """Float32 values strictly between 0 and 1, stretched to `low` and `high`."""
        keys, first, count = self._keys, self._used + 1, math.prod(shape)
        self._used += count
        if keys.is_cpu:
            bits = keys.new_empty(len(keys), count, dtype=torch.float32)
            _fill(bits.numpy(), keys.contiguous().numpy(), first)
        else:
            counters = torch.arange(first, first + count, device=keys.device)
            bits = _bits(keys[:, None], counters).float()
        return bits.add_(0.5).mul_((high - low) / 2**_BITS).add_(low).view(len(keys), *shape)

    def normal(self, *shape: int) -> Tensor:
        """Standard Gaussian values."""
        return self.uniform(*shape, low=-1).erfinv_().mul_(math.sqrt(2))

    def signs(self, *shape: int) -> Tensor:
        """−1 or 1, with equal chances."""
        return self.uniform(*shape, low=-1).sign_()

    def integers(self, high: int | Tensor) -> Tensor:
        """One whole number in [0, high) for each image; `high` may differ by image."""
        return (self.uniform() * high).long()


@contextmanager
def private_global_state(seed: int = 0) -> Iterator[None]:
    """Give seeded numbers to code that draws from the global generators, and spare the caller's.

    Other threads would draw the seeded numbers too, and then be rewound. So beside them, torch's
    draws go to generators of this thread's own. NumPy and `random` offer no such way, and run on.
    """
    # Threads that started within an outer block are that block's own.
    alone = holds_the_globals() or (not generators.current() and is_alone())
    with _globals_seeded(seed) if alone else generators.seeded(seed):
        yield


def draws_random_numbers(work: Callable[[], object]) -> bool:
    """Whether `work` takes any of the numbers that `private_global_state` seeds."""

    def states() -> object:
        if own := generators.current():
            return [state.numpy().tobytes() for state in own.states()]
        tensors = torch.get_rng_state(), *map(torch.cuda.get_rng_state, _started_gpus())
        arrays = [tensor.numpy() for tensor in tensors]
        # In a worker, Dask's own threads draw from `random` at any moment.
        python_state = None if is_claimed() else random.getstate()
        return pickle.dumps((arrays, np.random.get_state(), python_state))

    with private_global_state():
        before = states()
        work()
        return states() != before


def holds_the_globals() -> bool:
    """Whether this thread had the process to itself when it entered `private_global_state`."""
    return getattr(_thread, "holds_the_globals", False)


def _started_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)


@contextmanager
def _globals_seeded(seed: int) -> Iterator[None]:
    python_state, numpy_state, held = random.getstate(), np.random.get_state(), holds_the_globals()
    with torch.random.fork_rng(devices=_started_gpus(), device_type="cuda"):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        # `torch.manual_seed` would also queue a seed for GPUs that are not started yet.
        torch.default_generator.manual_seed(seed)
        if _started_gpus():
            torch.cuda.manual_seed_all(seed)
        _thread.holds_the_globals = True
        try:
            yield
        finally:
            _thread.holds_the_globals = held
            random.setstate(python_state)
            np.random.set_state(numpy_state)
