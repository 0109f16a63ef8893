"""Threads for work that releases the GIL.

They last for one call and use no OpenMP, so they survive a fork and leave torch's threads alone.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_STREAMING = 8


def thread_count() -> int:
    """The usable cores, or fewer where `OMP_NUM_THREADS` or `NUMBA_NUM_THREADS` asks for that."""
    limits = (os.environ.get(f"{name}_NUM_THREADS", "").split(",")[0] for name in ("OMP", "NUMBA"))
    return min([cpu_count(), *(int(limit) for limit in limits if limit.isdecimal() and int(limit))])


def map_in_threads(
    work: Callable[[Job], Result], jobs: Sequence[Job], at_most: int | None = None
) -> list[Result]:
    """The result of each job, in order, with `at_most` of them running at once."""
    threads = min(len(jobs), at_most or len(jobs))
    if threads <= 1 or (threads := min(threads, thread_count())) == 1:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, jobs))


def stream_in_threads(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """The result of each job, in order, with only a few of them made ahead and held in memory."""
    threads = min(thread_count(), _MOST_STREAMING)
    ahead: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            ahead.append(pool.submit(work, job))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
