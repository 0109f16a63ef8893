"""Sharing a process with the caller's other threads."""

import random
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

# Their threads serve a notebook, a progress bar or a debugger, and run none of the user's code.
_ATTENDANTS = re.compile(r"(ipykernel|IPython\.core|rich|tqdm|debugpy|pydevd|_pydev\w+)\b")
_claimed = threading.Event()


def claim_process() -> None:
    """For a worker with a process to itself and one task at a time. Other threads are Dask's."""
    _claimed.set()


def is_claimed() -> bool:
    return _claimed.is_set()


def is_alone() -> bool:
    """Whether no other thread can be running the caller's code."""
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    return is_claimed() or all(map(_only_attends, stacks.values()))


@contextmanager
def random_spared() -> Iterator[None]:
    """Undo draws from Python's generator, unless that could rewind another thread's."""
    state, alone = random.getstate(), is_alone()
    try:
        yield
    finally:
        if alone:
            random.setstate(state)


def _only_attends(innermost: FrameType) -> bool:
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(innermost)]
    starter = next((name for name in reversed(modules) if name != "threading"), "")
    return bool(_ATTENDANTS.match(starter))


class SharedChange:
    """A change to settings of the whole process, which lasts until its last user leaves.

    Calls that overlap in two threads would otherwise each restore what the other had set.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    @contextmanager
    def made(self, change: Callable[[ExitStack], None]) -> Iterator[None]:
        """`change` sets whatever is not yet as it should be, and stacks up how to undo that."""
        with self._lock:
            self._users += 1
        try:
            with self._lock:
                change(self._undo)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


def set_until(undo: ExitStack, owner: object, name: str, value: object) -> None:
    """Set an attribute until `undo` closes."""
    if (earlier := getattr(owner, name)) != value:
        setattr(owner, name, value)
        undo.callback(setattr, owner, name, earlier)
