"""What all services share: a checked URL, limits on requests, and answers that are kept."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from spillover.sources.endpoints.client import Client
from spillover.sources.endpoints.memory import Memory, answers_file
from spillover.support.errors import InputError, ModelError
from spillover.support.progress import Progress
from spillover.support.specs import Count, Positive

_SECRET = re.compile(r"(key|token|secret|sig|signature|password|auth|code)=", re.I)

Timeout = Annotated[Positive, Field(le=3600)]


@dataclass(frozen=True)
class RequestSettings:
    token: str | None = None
    """The name of the environment variable that holds a bearer token."""
    rate: Annotated[Positive, Field(ge=0.001)] = 10
    """Requests a second."""
    max_queries: Count = 100_000
    """Requests in one command."""
    timeout: Timeout = 30


class Connection(ABC):
    def __init__(self, settings: RequestSettings, file: Path | None) -> None:
        self.memory = memory = Memory(file)
        self._client = Client(
            settings.token,
            settings.timeout,
            lambda: memory.take_turn(settings.rate, settings.max_queries),
        )

    @abstractmethod
    def has_changed(self) -> bool:
        """Whether a few stored images get other answers now."""

    def _is_unknown(self, checked: int) -> bool:
        """Whether no answer could be compared. A service that is down has not changed."""
        if not checked and self._client.last_fault:
            raise ModelError(f"it gave no answer ({self._client.last_fault})")
        return not checked


def prepare(
    name: str,
    settings: RequestSettings,
    connect: Callable[[Path], Connection],
    folder: Path | None,
    progress: Progress,
) -> tuple[Path | None, str]:
    """Say how much a service may be asked, and forget its answers if it has changed since.

    Gives the file that they are kept in, and their version.
    """
    progress.say(
        f"{name} will get at most {settings.max_queries:,} requests, {settings.rate:g} a second."
    )
    if not folder:
        return None, ""
    try:
        service = connect(file := answers_file(folder, name))
        service.memory.restart_count()
        if service.memory.images() and service.has_changed():
            progress.say(f"{name} answers differently now, so its work is redone.")
            service.memory.forget()
    except ModelError as error:
        raise ModelError(f"{name} failed: {error}.") from None
    return file, service.memory.version


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_whole = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole:
        raise InputError("The URL has no host, or a bad port. Write one like https://host/predict.")
    if "@" in parts.netloc or _SECRET.search(url) or ":token:" in url.lower():
        raise InputError(
            "The URL seems to hold a secret, and URLs are stored in reports. Put a token in an "
            "environment variable, and add :token=ITS_NAME, or call the service from a function."
        )
