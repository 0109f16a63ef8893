"""Progress bars and remarks, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.text import Text

Advance = Callable[[float], None]


def unwatched(_done: float) -> None:
    """Stands for a progress bar where none is shown."""


class Progress:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet)

    def say(self, text: str) -> None:
        printable = "".join(letter if letter.isprintable() else " " for letter in text)
        self._console.print(Text(printable), soft_wrap=True)

    @contextmanager
    def bar(self, label: str, total: float) -> Iterator[Advance]:
        """Show a bar with the time left. In a log, where bars cannot move, a line comes first."""
        if not self._console.is_interactive:
            self.say(f"{label}...")
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            refresh_per_second=2,
            speed_estimate_period=600,
            redirect_stdout=False,
        ) as bars:
            task = bars.add_task(label, total=total)
            yield lambda done: bars.advance(task, done)
