"""A model behind a URL."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from spillover.sources.endpoints.connection import check_url, prepare
from spillover.sources.endpoints.model import EndpointModel
from spillover.sources.endpoints.service import EndpointSettings, Service, speaks_open_inference
from spillover.sources.interface import Conventions, Model, Source
from spillover.support.errors import InputError
from spillover.support.progress import Progress
from spillover.support.specs import configure, split_settings
from spillover.support.storage import key_of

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
        check_url(url)
        if not speaks_open_inference(url) and (unused := given.keys() & _ONLY_FOR_TENSORS):
            raise InputError(f"{url} is sent PNG files, so {min(unused)}= does not apply to it.")
        # The spec may hold a token by mistake, so messages show only the URL.
        return cls(spec, url, configure(EndpointSettings(), given, url))

    def begin(self, folder: Path | None, progress: Progress) -> Source:
        if self.file:
            return self
        connect = partial(Service, self.url, self.settings)
        file, version = prepare(self.url, self.settings, connect, folder, progress)
        return replace(self, file=file, version=version)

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
