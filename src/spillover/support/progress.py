"""Progress bars and remarks, on standard error."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from functools import wraps
from time import monotonic
from typing import ParamSpec, TypeVar

from rich import progress
from rich.console import Console
from rich.text import Text

from spillover.support.errors import printable
from spillover.support.process.sharing import SharedChange

P = ParamSpec("P")
T = TypeVar("T")
Advance = Callable[[float], None]
_SECONDS_BETWEEN_LINES = 30
_HUBS = "huggingface_hub", "timm"
_silence, _silent = SharedChange(), threading.Event()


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
        if self._console.quiet:
            yield unwatched
            return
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


def background_progress() -> Progress:
    """For work that starts wherever its result is first needed, as a download does."""
    return Progress(quiet=_silent.is_set())


def obeys_quiet(function: Callable[P, T]) -> Callable[P, T]:
    """While it runs with `quiet=True`, downloads of data and of weights show nothing either."""

    @wraps(function)
    def wrapped(*arguments: P.args, **options: P.kwargs) -> T:
        with _silence.made(_hush) if options.get("quiet") else nullcontext():
            return function(*arguments, **options)

    return wrapped


def _hush(undo: ExitStack) -> None:
    from huggingface_hub import constants, utils

    if _silent.is_set():
        return
    _silent.set()
    undo.callback(_silent.clear)
    # The user's own choice, by that variable, cannot be overruled.
    if constants.HF_HUB_DISABLE_PROGRESS_BARS is None and not utils.are_progress_bars_disabled():
        utils.disable_progress_bars()
        undo.callback(utils.enable_progress_bars)
    for logger in map(logging.getLogger, _HUBS):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
