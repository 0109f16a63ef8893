"""A model behind a URL."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from spillover.sources.endpoints.model import EndpointModel
from spillover.sources.endpoints.service import EndpointSettings, Service, speaks_open_inference
from spillover.sources.interface import Conventions, Model, Source
from spillover.support.errors import InputError, ModelError
from spillover.support.progress import Progress
from spillover.support.specs import configure, split_settings
from spillover.support.storage import ANSWERS_FOLDER, key_of

_SECRET = re.compile(r"(key|token|secret|sig|signature|password|auth|code)=", re.I)
_ONLY_FOR_TENSORS = {"scale", "mean", "std", "bgr", "layout", "output"}


@dataclass(frozen=True)
class EndpointSource(Source):
    spec: str
    url: str
    settings: EndpointSettings
    file: Path | None = None
    """Where its answers are kept."""
    version: str = ""

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        if not spec.strip().lower().startswith(("http://", "https://")):
            return None
        url, given = split_settings(spec)
        _check_url(url)
        if not speaks_open_inference(url) and (unused := given.keys() & _ONLY_FOR_TENSORS):
            raise InputError(f"{url} is sent PNG files, so {min(unused)}= does not apply to it.")
        # The spec may hold a token by mistake, so messages show only the URL.
        return cls(spec, url, configure(EndpointSettings(), given, url))

    def begin(self, folder: Path | None, progress: Progress) -> Source:
        """Says how much it may be asked, and forgets its answers if it has changed since."""
        if self.file:
            return self
        progress.say(
            f"{self.url} will get at most {self.settings.max_queries:,} requests, "
            f"{self.settings.rate:g} a second."
        )
        if not folder:
            return self
        file = folder.absolute() / ANSWERS_FOLDER / f"{key_of(self.url)[:16]}.sqlite"
        file.parent.mkdir(exist_ok=True)
        try:
            service = Service(self.url, self.settings, file)
            service.memory.restart_count()
            if service.memory.images() and service.has_changed():
                progress.say(f"{self.url} answers differently now, so its work is redone.")
                service.memory.forget()
        except ModelError as error:
            raise ModelError(f"{self.url} failed: {error}.") from None
        return replace(self, file=file, version=service.memory.version)

    def _open(self) -> Model:
        return EndpointModel(Service(self.url, self.settings, self.file), self.settings.max_queries)

    def as_given(self) -> Any:
        raise InputError(f"{self.url} is not a torch module. Name it as a target of a study.")

    def identity(self, model: Model) -> str:
        return key_of(self.url, self.settings.of_images, self.version)

    @property
    def is_single_label(self) -> bool:
        return self.settings.single_label

    def conventions(self) -> Conventions | None:
        def named(spec: str) -> Source:
            settings = configure(EndpointSettings(), split_settings(spec)[1], self.url)
            return replace(self, settings=settings)

        usual = Service(self.url, self.settings, self.file).protocol.usual_scalings()
        return Conventions.among(self.spec, usual, named)


def _check_url(url: str) -> None:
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
