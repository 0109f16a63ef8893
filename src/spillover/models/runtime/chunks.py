"""Splitting a batch into chunks that fit in memory, and running one on each core."""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from itertools import pairwise
from typing import Self, TypeVar

import torch
from torch import Tensor

from spillover.models.network import Network, size_of
from spillover.models.runtime.allocator import keeping_freed_memory
from spillover.models.runtime.devices import default_chunk
from spillover.support.process import generators
from spillover.support.randomness import draws_random_numbers
from spillover.support.user_code.files import LANE

Result = TypeVar("Result")

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
# Past this, lanes would queue for the interpreter lock, so each gets several cores instead.
_MOST_LANES = 8
# With fewer pixels in a lane, handing that lock over costs more than the second core gives.
_FEWEST_PIXELS = 24 * 32 * 32
_lane = threading.local()


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY)
    )


class Chunker:
    """Maps work over slices of a batch, and halves them for good whenever memory runs out.

    With `lanes`, each core takes whole chunks. That beats sharing every operation between cores,
    which makes them wait for each other after each layer, above all on a busy machine.
    """

    def __init__(
        self, size: int, *, lanes: bool = False, draws: bool = True, fewest: int = 1
    ) -> None:
        self.size = size
        self._lanes, self._draws, self._fewest = lanes, draws, fewest

    @classmethod
    def for_network(cls, network: Network, sample: Tensor, size: int | None) -> Self:
        seen = network.input_size or size_of(sample)
        with torch.no_grad():
            draws = draws_random_numbers(lambda: network(sample))
        # Lanes would take a network's draws in no fixed order.
        lanes = sample.is_cpu and not draws
        size = size or default_chunk(sample.device, seen)
        fewest = min(math.ceil(_FEWEST_PIXELS / math.prod(seen)), size)
        return cls(size, lanes=lanes, draws=draws, fewest=fewest)

    def map(self, work: Callable[[slice], Result], count: int) -> Iterator[Result]:
        threads = torch.get_num_threads()
        lanes = min(threads, count // self._fewest, _MOST_LANES)
        if not self._lanes or lanes < 2 or hasattr(_lane, "stop"):
            yield from self._in_turn(work, (0, count))
            return
        pieces = min(lanes * math.ceil(count / self.size / lanes), count)
        bounds = pairwise(count * piece // pieces for piece in range(pieces + 1))
        stop, opened = threading.Event(), threading.Barrier(lanes + 1)

        def in_lane(span: tuple[int, int]) -> list[Result]:
            with keeping_freed_memory():
                return list(self._in_turn(work, span))

        opening = partial(_open_lane, threads // lanes, stop, opened)
        with ThreadPoolExecutor(lanes, LANE, opening) as pool:
            try:
                try:
                    results = pool.map(in_lane, bounds)
                    opened.wait()
                finally:
                    # A lane's setting is its own, but it also became the default for new threads.
                    torch.set_num_threads(threads)
                for result in results:
                    yield from result
            finally:
                stop.set()
                opened.abort()

    def _in_turn(self, work: Callable[[slice], Result], span: tuple[int, int]) -> Iterator[Result]:
        start, end = span
        while start < end:
            if hasattr(_lane, "stop") and _lane.stop.is_set():
                raise CancelledError
            stop = min(start + self.size, end)
            try:
                with nullcontext() if self._draws else generators.paused():
                    result = work(slice(start, stop))
            except Exception as error:
                if not is_out_of_memory(error) or stop - start == 1:
                    raise
                self.size = (stop - start) // 2
                continue
            yield result
            start = stop


def _open_lane(threads: int, stop: threading.Event, opened: threading.Barrier) -> None:
    _lane.stop = stop
    # Asking first runs torch's lazy set-up of this thread, which would otherwise undo the setting.
    torch.get_num_threads()
    torch.set_num_threads(threads)
    with suppress(threading.BrokenBarrierError):
        opened.wait()
