"""A command at work: it does units, and keeps what the manifest must say of how that went."""

from dataclasses import dataclass, field
from time import perf_counter

from spillover.study.store.finished import Finished
from spillover.study.units.executors import Executor, Failures, Work
from spillover.study.units.workspace import Workspace
from spillover.support.progress import Progress


@dataclass(frozen=True)
class Run:
    workspace: Workspace
    finished: Finished
    execute: Executor
    progress: Progress
    failures: Failures
    notes: list[str] = field(default_factory=list)
    guessing: list[str] = field(default_factory=list)

    def do(self, label: str, work: Work) -> float:
        """Returns the seconds that it took for each unit of the work's weight."""
        if not work.weight:
            return 0
        started = perf_counter()
        with self.progress.bar(label, work.weight) as advance:
            self.execute(work, advance, self.failures)
        return (perf_counter() - started) / work.weight
