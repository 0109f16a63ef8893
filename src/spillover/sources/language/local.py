"""`vlm:OWNER/NAME`: a vision-language model that runs here, through transformers."""

from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

import torch

from spillover.models.hubs.architectures import downloading
from spillover.sources.endpoints.memory import Memory, answers_file
from spillover.sources.endpoints.protocols import Pixels
from spillover.sources.interface import Model, Source
from spillover.sources.language.checkpoint import Card, LanguageCheckpoint, Speak
from spillover.sources.language.model import Ask, LanguageModel, Said, key_for
from spillover.sources.language.questions import Question, QuestionSettings
from spillover.sources.language.source import LanguageSource, of_questions, split_spec
from spillover.support.progress import Progress
from spillover.support.specs import Count, configure
from spillover.support.storage import key_of

_PREFIX = "vlm:"


@dataclass(frozen=True)
class LocalSettings(QuestionSettings):
    max_tokens: Count = 32
    split: bool = False
    """Whether a processor such as SmolVLM's may enlarge each image and cut it into tiles."""


@dataclass(frozen=True)
class LocalSource(LanguageSource):
    checkpoint: str
    settings: LocalSettings
    card: Card | None = None
    file: Path | None = None
    """Where its replies are kept."""

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        if not (parts := split_spec(spec, _PREFIX)):
            return None
        name, given = parts
        settings, folder = configure(LocalSettings(), given, spec), Path(name).expanduser()
        checkpoint = str(folder.absolute()) if folder.is_dir() else name
        return cls(_PREFIX + name, of_questions(settings), checkpoint, settings)

    def begin(self, folder: Path | None, progress: Progress) -> Source:
        return replace(self, card=self._card(), file=folder and answers_file(folder, self.name))

    def _card(self) -> Card:
        with downloading(f"hf:{self.checkpoint}"):
            return self.card or LanguageCheckpoint(self.checkpoint).card()

    def _open(self) -> Model:
        card, settings = self._card(), self.settings
        identity = key_of(card.version, settings.max_tokens, settings.split)
        ask_on = partial(self._ask_on, identity)
        return LanguageModel(self.name, identity, self.asking, ask_on, families=card.families)

    def _ask_on(self, identity: str, device: torch.device) -> Ask:
        """The weights are loaded only once a question has no stored reply."""
        memory, settings = Memory(self.file), self.settings

        @cache
        def speaker() -> Speak:
            with downloading(f"hf:{self.checkpoint}"):
                checkpoint = LanguageCheckpoint(self.checkpoint)
                return checkpoint.speaker(device, settings.max_tokens, split=settings.split)

        def ask(pixels: Pixels, question: Question) -> Said:
            if (text := memory.recall(key := key_for(pixels, question, identity))) is None:
                memory.keep(key, text := speaker()(pixels, question.text))
            return Said(text)

        return ask
