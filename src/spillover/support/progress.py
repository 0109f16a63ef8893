"""Progress bars and remarks, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich import progress
from rich.console import Console
from rich.text import Text

from spillover.support.errors import printable

Advance = Callable[[float], None]
_SECONDS_BETWEEN_LINES = 30


def unwatched(_done: float) -> None:
    """Stands for a progress bar where none is shown."""


class Progress:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet)

    def say(self, text: str) -> None:
        self._console.print(Text(printable(text)), soft_wrap=True)

    @contextmanager
    def bar(self, label: str, total: float) -> Iterator[Advance]:
        """Show a bar with the time left. In a log, where bars cannot move, lines say the same."""
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            refresh_per_second=2,
            speed_estimate_period=600,
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        ) as bars:
            task = bars.add_task(printable(label), total=total)
            started = said = monotonic()

            def advance(done: float) -> None:
                nonlocal said
                bars.advance(task, done)
                share = bars.tasks[0].percentage / 100
                if bars.disable and share and monotonic() > said + _SECONDS_BETWEEN_LINES:
                    said = monotonic()
                    left = timedelta(seconds=round((said - started) * (1 - share) / share))
                    self.say(f"{label}: {share:.0%}, {left} left")

            if bars.disable:
                self.say(f"{label}...")
            yield advance
