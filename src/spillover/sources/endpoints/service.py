"""A service that is asked about each image once."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from spillover.data.decoding.pixels import decode
from spillover.sources.endpoints.connection import Connection, RequestSettings
from spillover.sources.endpoints.protocols import (
    OpenInference,
    Pixels,
    PlainPost,
    Protocol,
    Reply,
    as_png,
)
from spillover.sources.tensor_input import TensorSettings
from spillover.support.errors import ModelError
from spillover.support.storage import digest

# Any change shows in scores. Labels show it only on some images.
_RECHECKED_SCORES = 4
# Nearer to 1, float32 has too few digits left.
_SURE = 1e-12, 1 - 1e-5


@dataclass(frozen=True)
class EndpointSettings(RequestSettings, TensorSettings):
    @property
    def of_images(self) -> TensorSettings:
        """Those that answers depend on."""
        return TensorSettings(**{f.name: getattr(self, f.name) for f in fields(TensorSettings)})


def speaks_open_inference(url: str) -> bool:
    return "/v2/models/" in url.partition("?")[0]


class Service(Connection):
    def __init__(self, url: str, settings: EndpointSettings, file: Path | None) -> None:
        super().__init__(settings, file)
        self._variant = repr(settings.of_images).encode()
        self.protocol: Protocol = (
            OpenInference(url, self._client, settings, self._metadata)
            if speaks_open_inference(url)
            else PlainPost(url, self._client, settings)
        )

    def ask(self, pixels: Pixels, *, again: bool = False) -> Reply | None:
        """`again` gets a second answer, which is stored beside the first."""
        key = self._key(pixels) + ("+" if again else "")
        if stored := self.memory.recall(key):
            return Reply(*stored)
        if reply := self.protocol.ask(pixels):
            self.memory.keep(key, reply)
            if not again and self.memory.wants_image(key):
                self.memory.keep_image(key, as_png(pixels))
        return reply

    def has_changed(self) -> bool:
        checked = 0
        for key, png in self.memory.images():
            if self._key(pixels := decode(png, "A stored image")) == key:
                before, now = Reply(*self.memory.recall(key)), self.protocol.ask(pixels)
                if now and not _is_same(before, now):
                    return True
                checked += bool(now)
                if _is_telling(before) and checked >= _RECHECKED_SCORES:
                    break
        return self._is_unknown(checked)

    def _key(self, pixels: Pixels) -> str:
        return digest(self._variant, str(pixels.shape).encode(), np.ascontiguousarray(pixels))

    def _metadata(self, url: str) -> Any:
        if (found := self._client.send(url)) is None:
            raise ModelError(f"it did not give its metadata ({self._client.last_fault})")
        return found


def _is_same(before: Reply, now: Reply) -> bool:
    old, new = _by_key(before.scores), _by_key(now.scores)
    if before.label != now.label or old.keys() != new.keys():
        return False
    first, second = (np.nan_to_num([scores[key] for key in old]) for scores in (old, new))
    if old and _are_probabilities([*first, *second]):
        # Confident models all give nearly 1.
        return np.allclose(logit(first.clip(*_SURE)), logit(second.clip(*_SURE)), 0, 0.02)
    return not old or np.allclose(first, second, 1e-3, 1e-3 * np.median(np.abs(first)))


def _is_telling(reply: Reply) -> bool:
    """Whether another model would hardly give the same scores."""
    scores = list(_by_key(reply.scores).values())
    is_sure = _are_probabilities(scores) and all(min(p, 1 - p) < 0.01 for p in scores)
    return bool(scores) and not is_sure


def _are_probabilities(scores: list[float]) -> bool:
    return all(0 <= score <= 1 for score in scores)


def _by_key(scores: Any) -> dict[Any, float]:
    return scores if isinstance(scores, dict) else dict(enumerate(scores or ()))
