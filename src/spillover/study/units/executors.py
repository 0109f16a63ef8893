"""Running units of work: in this process, or on a Dask cluster."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from spillover.models.runtime.devices import choose_device, own_modes
from spillover.support.errors import InputError, ModelError, describe, import_extra
from spillover.support.process.sharing import claim_process
from spillover.support.progress import Advance, unwatched
from spillover.support.randomness import private_global_state
from spillover.support.user_code.faults import Failure

_CONNECT_SECONDS = 30
_one_at_a_time = threading.Lock()


class Unit(Protocol):
    """Work that writes its own result, atomically, and can be done twice without harm."""

    @property
    def culprit(self) -> str:
        """The name that a failure is reported under. Its remaining units are skipped."""

    @property
    def weight(self) -> float: ...

    def read(self) -> Any:
        """What `run` needs from the disk. It may be called early, in another thread."""

    def run(self, inputs: Any, advance: Advance) -> None: ...


Failures = dict[str, str]
Executor = Callable[[Iterable[Unit], Advance, Failures], None]


def _perform(
    unit: Unit, read: Callable[[], Any], device: str | None, advance: Advance
) -> str | None:
    """Run a unit, and return the cause if its model failed."""
    with _one_at_a_time, own_modes(choose_device(device)), private_global_state():
        try:
            unit.run(read(), advance)
        except ModelError as error:
            return Failure.of(error)
    return None


@contextmanager
def in_process(device: str | None, *, read_ahead: bool) -> Iterator[Executor]:
    def execute(units: Iterable[Unit], advance: Advance, failures: Failures) -> None:
        def reading(unit: Unit) -> Callable[[], Any]:
            early = read_ahead and unit.culprit not in failures
            return reader.submit(unit.read).result if early else unit.read

        readings = ((unit, reading(unit)) for unit in units)
        # Looking at the next pair starts its reading, which then overlaps with this unit's work.
        for (unit, read), _ in pairwise(chain[Any](readings, [None])):
            share = _Share(advance, unit.weight)
            if unit.culprit not in failures and (
                cause := _perform(unit, read, device, share.advance)
            ):
                failures[unit.culprit] = cause
            share.advance(1)

    with ThreadPoolExecutor(1, "reader") as reader:
        yield execute


class _Share:
    """One unit's part of a progress bar."""

    def __init__(self, advance: Advance, weight: float) -> None:
        self._advance, self._weight, self._left = advance, weight, 1.0

    def advance(self, done: float) -> None:
        done = min(done, self._left)
        self._left -= done
        self._advance(done * self._weight)


@contextmanager
def on_dask(
    device: str | None, workers: int | None, scheduler: str | None, folder: Path
) -> Iterator[Executor]:
    distributed = import_extra("distributed", "dask")
    from spillover.study.units.cluster import local_cluster

    with ExitStack() as stack:
        address = scheduler or stack.enter_context(local_cluster(workers or 1, device))
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({describe(error)}). Check --scheduler."
            ) from error
        stack.enter_context(client)

        def execute(units: Iterable[Unit], advance: Advance, failures: Failures) -> None:
            waiting = (unit for unit in units if unit.culprit not in failures)
            running: dict[Any, Unit] = {}
            finished = distributed.as_completed(loop=client.loop)
            while True:
                # Few at a time, so that memory stays flat and workers stay on one model.
                room = 2 * max(len(client.nthreads()), 1) - len(running)
                for unit in islice(waiting, max(room, 0)):
                    # Dask would pickle a plug-in's classes by name, which no worker can import.
                    packed = cloudpickle.dumps(unit)
                    future = client.submit(_on_worker, packed, device, folder, pure=False)
                    running[future] = unit
                    finished.add(future)
                if not running:
                    return
                unit = running.pop(future := next(finished))
                try:
                    cause = future.result()
                except distributed.KilledWorker:
                    cause = "it crashed every worker that ran it"
                if cause:
                    failures.setdefault(unit.culprit, cause)
                advance(unit.weight)

        yield execute


def _on_worker(packed: bytes, device: str | None, folder: Path) -> str | None:
    if not folder.is_dir():
        raise InputError(f"A worker cannot see {folder}. Choose an --out that all workers share.")
    worker = import_extra("distributed", "dask").get_worker()
    if worker.nanny and worker.state.nthreads == 1:
        claim_process()
    unit: Unit = cloudpickle.loads(packed)
    return _perform(unit, unit.read, device, unwatched)


@dataclass
class Work:
    """Units, built only as they are run, so that a long plan holds no pixels."""

    weight: float = 0
    _builders: list[Callable[[], Unit]] = field(default_factory=list)

    def add(self, weight: float, build: Callable[[], Unit]) -> None:
        self.weight += weight
        self._builders.append(build)

    def __iter__(self) -> Iterator[Unit]:
        return (build() for build in self._builders)
