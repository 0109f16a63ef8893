"""Where the user's own code went wrong."""

import traceback
from collections.abc import Iterator
from typing import Any

from spillover.support.user_code.files import LIBRARY_FOLDERS


class Failure(str):
    """A failure's cause in words, with the exception behind it where that is in this process."""

    error: BaseException | None = None
    trace = ""

    @classmethod
    def of(cls, error: BaseException, words: str | None = None) -> "Failure":
        failure = cls(words or error)
        failure.error, failure.trace = error.__cause__ or error, own_traceback(error)
        return failure

    def __getstate__(self) -> dict[str, Any]:
        """The user's exception may not survive the way back from a worker."""
        return {"trace": self.trace}


def own_traceback(error: BaseException) -> str:
    """The traceback of the first cause that passed through the user's files, cut to those."""
    for cause in _causes(error):
        frames = traceback.extract_tb(cause.__traceback__)
        if own := [f for f in frames if not f.filename.startswith((*LIBRARY_FOLDERS, "<frozen"))]:
            lines = [*traceback.format_list(own), *traceback.format_exception_only(cause)]
            return "Traceback, in your files:\n" + "".join(lines)
    return ""


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen = {id(error)}
    while (cause := error.__cause__) is not None and id(cause) not in seen:
        seen.add(id(error := cause))
        yield cause


def raised_within(error: BaseException, *kinds: type) -> Any:
    """The innermost object of one of these kinds whose method the exception passed through."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((owner for owner in reversed(list(owners)) if isinstance(owner, kinds)), None)
