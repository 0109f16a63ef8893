"""`chat:MODEL:url=…`: a vision-language model behind an OpenAI-compatible URL."""

import base64
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from spillover.sources.endpoints.connection import (
    Connection,
    RequestSettings,
    Timeout,
    check_url,
    prepare,
)
from spillover.sources.endpoints.protocols import Pixels, as_png
from spillover.sources.interface import Model, Source
from spillover.sources.language.model import LanguageModel, Said, key_for
from spillover.sources.language.questions import Question, QuestionSettings
from spillover.sources.language.reading import chosen_option
from spillover.sources.language.source import LanguageSource, of_questions, split_spec
from spillover.support.errors import InputError, ModelError
from spillover.support.progress import Progress
from spillover.support.specs import Count, configure
from spillover.support.storage import key_of

_PREFIX, _PATH = "chat:", "/chat/completions"
_TOKENS, _TOKENS_TO_REASON = 256, 4096
_RECHECKED, _TRIES_TO_AGREE, _CHANGES_IF_SAMPLED = 8, 3, 3
_MOST_CUT_IN_A_ROW = 5
_IF_REJECTED = (
    "Check the model's name, and that it takes images. One that takes no temperature needs "
    "reasoning=true"
)


@dataclass(frozen=True)
class ChatSettings(RequestSettings, QuestionSettings):
    url: str = ""
    timeout: Timeout = 120
    max_tokens: Count | None = None
    reasoning: bool = False
    """OpenAI's reasoning models refuse a temperature, and spell their limit in another way."""

    @property
    def decoding(self) -> dict[str, int]:
        if self.reasoning:
            return {"max_completion_tokens": self.max_tokens or _TOKENS_TO_REASON}
        return {"max_tokens": self.max_tokens or _TOKENS, "temperature": 0}


@dataclass(frozen=True)
class ChatSource(LanguageSource):
    url: str
    settings: ChatSettings
    file: Path | None = None
    """Where its replies are kept."""
    version: str = ""

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        if not (parts := split_spec(spec, _PREFIX)):
            return None
        name, given = _PREFIX + parts[0], parts[1]
        if not (url := given.pop("url", "")).lower().startswith(("http://", "https://")):
            raise InputError(f"Give the model's server, as in {name}:url=http://127.0.0.1:8000/v1")
        check_url(url)
        settings = configure(ChatSettings(), given, name)
        return cls(name, of_questions(settings), _of_completions(url), settings)

    def begin(self, folder: Path | None, progress: Progress) -> Source:
        if self.file:
            return self
        name = f"{self.name} at {self.url}"
        file, version = prepare(name, self.settings, self._connect, folder, progress)
        return replace(self, file=file, version=version)

    def _connect(self, file: Path | None) -> "_Chat":
        return _Chat(self.url, self.name.removeprefix(_PREFIX), self.settings, file)

    def _open(self) -> Model:
        identity = key_of(self.url, self.name, self.settings.decoding, self.version)
        chat = self._connect(self.file)
        return LanguageModel(
            self.name,
            identity,
            self.asking,
            lambda _device: chat.ask,
            holds_weights=False,
            most_queries=self.settings.max_queries,
        )


def _of_completions(url: str) -> str:
    """From the base URL that clients are given, or from the whole one."""
    parts = urlsplit(url)
    base = parts.path.rstrip("/") or "/v1"
    return parts._replace(path=base.removesuffix(_PATH) + _PATH).geturl()


class _Completion(NamedTuple):
    text: str
    is_refusal: bool
    model: str
    """As the service names it, often with its release."""
    is_cut: bool = False
    """Whether it reached the limit on tokens."""


class _Chat(Connection):
    def __init__(self, url: str, model: str, settings: ChatSettings, file: Path | None) -> None:
        super().__init__(settings, file)
        self._url, self._model, self._decoding = url, model, settings.decoding
        self._cut = 0

    def ask(self, pixels: Pixels, question: Question) -> Said | None:
        key = key_for(pixels, question, self._decoding)
        if stored := self.memory.recall(key):
            return Said(*stored["completion"][:2])
        if not (found := self._request(png := as_png(pixels), question, self._decoding)):
            return None
        asked = {"question": question, "decoding": self._decoding}
        self.memory.keep(key, {"completion": found, **asked})
        if self.memory.wants_image(key):
            self.memory.keep_image(key, png)
        self._cut = self._cut + 1 if found.is_cut and _gist(found, question)[1] is None else 0
        if self._cut >= _MOST_CUT_IN_A_ROW:
            raise ModelError(
                f"{self._cut} replies in a row reached their limit before giving an answer. Raise "
                "max_tokens=, since a model's thoughts count too"
            )
        return Said(found.text, found.is_refusal)

    def has_changed(self) -> bool:
        """Few services repeat their words, and some waver, so only steady new choices count."""
        kept, checked, changed = self.memory.images()[:_RECHECKED], 0, 0
        for key, png in kept:
            stored = self.memory.recall(key)
            before, question = _Completion(*stored["completion"]), Question(*stored["question"])
            for _ in range(_TRIES_TO_AGREE):
                now = self._request(png, question, stored["decoding"])
                checked += bool(now)
                if not now or _gist(now, question) == _gist(before, question):
                    break
            else:
                assert now is not None
                changed += 1
                # A model that samples may have given an unlikely reply the first time.
                is_sampled = "temperature" not in stored["decoding"] and now.model == before.model
                if not is_sampled or changed == min(_CHANGES_IF_SAMPLED, len(kept)):
                    return True
        return self._is_unknown(checked)

    def _request(self, png: bytes, question: Question, decoding: Any) -> _Completion | None:
        image = {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"}
        parts = [{"type": "image_url", "image_url": image}, {"type": "text", "text": question.text}]
        body = {"model": self._model, "messages": [{"role": "user", "content": parts}], **decoding}
        try:
            found = self._client.send(self._url, json.dumps(body).encode(), "application/json")
        except ModelError as error:
            if "status 400" in str(error) or "status 422" in str(error):
                raise ModelError(f"{error}. {_IF_REJECTED}") from None
            raise
        return _completion_in(found)


def _gist(completion: _Completion, question: Question) -> tuple[str, int | None]:
    choice = None if completion.is_refusal else chosen_option(completion.text, question.options)
    return completion.model, choice


def _completion_in(found: Any) -> _Completion | None:
    match found:
        case {"choices": [dict(choice), *_]}:
            model, ending = str(found.get("model")), choice.get("finish_reason")
        case _:
            return None
    match choice.get("message"):
        case {"refusal": str(text)} if text:
            return _Completion(text, True, model)
        case {"content": str(text)}:
            pass
        case {"content": list(parts)}:
            texts = (part.get("text") for part in parts if isinstance(part, dict))
            text = "".join(each for each in texts if isinstance(each, str))
        case _ if ending in ("length", "content_filter"):
            # The request worked and was paid for, so it is not sent again.
            text = ""
        case _:
            return None
    return _Completion(text, ending == "content_filter", model, ending == "length")
