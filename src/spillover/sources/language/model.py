"""A model's replies to each image's question, as the answers of a classifier."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spillover.data.classes import Classes, match_classes
from spillover.models.black_box import BlackBox
from spillover.models.classifier import Classifier
from spillover.models.classifiers import FunctionClassifier
from spillover.models.network import Size, size_of
from spillover.models.subjects import Exchange, Subject
from spillover.sources.encoders.prompts import classes_to_prompt, listed_classes, words_for
from spillover.sources.endpoints.protocols import Pixels
from spillover.sources.interface import Model
from spillover.sources.language.questions import Question, QuestionSettings, offered, question_on
from spillover.sources.language.reading import chosen_option, named_outright
from spillover.support.errors import InputError
from spillover.support.storage import digest, key_of


class Said(NamedTuple):
    text: str
    is_refusal: bool = False
    """Whether the service marked it as one."""


Ask = Callable[[Pixels, Question], Said | None]
"""About one H×W×3 image. None if the request failed."""


def key_for(pixels: Pixels, question: Question, variant: object) -> str:
    """What a reply is kept under. `variant` is whatever else it depends on."""
    return digest(key_of(variant, question.text, pixels.shape).encode(), pixels.tobytes())


def classes_to_offer(data: Classes, settings: QuestionSettings, name: str) -> Classes:
    return listed_classes(settings.classes) if settings.classes else classes_to_prompt(data, name)


@dataclass
class LanguageModel(Model):
    name: str
    identity: str
    settings: QuestionSettings
    ask_on: Callable[[torch.device], Ask]
    holds_weights: bool = True
    most_queries: int | None = None
    families: frozenset[str] = frozenset()

    def classes(self, data: Classes, sample: Tensor) -> Classes:
        return classes_to_offer(data, self.settings, self.name)

    def gives_scores(self, data: Classes, sample: Tensor) -> bool:
        return False

    def fingerprint(self) -> str:
        return key_of(self.identity, self.settings)

    def classifier(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier:
        own, ask = self.classes(data, sample), self.ask_on(sample.device)
        return _Examiner(self.name, ask, self.settings, data, own, size_of(sample))


class _Examiner(Classifier):
    """An image of which nothing is known has no question, so trial images cost nothing."""

    def __init__(
        self,
        name: str,
        ask: Ask,
        settings: QuestionSettings,
        data: Classes,
        own: Classes,
        size: Size,
    ) -> None:
        self._name, self._ask, self._settings, self._size = name, ask, settings, size
        self._own = np.asarray(match_classes(data, own, can_train=False, model_name=name)).tolist()
        self._words = [" ".join(words.split()) for words in words_for(own)]

    def logits(self, images: Tensor, *, resize: bool = True) -> Tensor:
        return images.new_full((len(images), 1), torch.nan)

    def turns(self, subjects: Sequence[Subject]) -> Iterator[tuple[slice, Classifier]]:
        for row, (image_id, label, target) in enumerate(subjects):
            if label < 0:
                raise InputError(
                    f"{self._name} is offered each image's true class among others, and these "
                    "images have no labels. Put them in folders named after their classes."
                )
            subject = Subject(
                image_id, self._own[label], None if target is None else self._own[target]
            )
            classes = offered(subject, self._words, self._settings)
            question = question_on([self._words[index] for index in classes], self._settings)
            yield slice(row, row + 1), _Turn(self._ask, question, classes, self._words, self._size)


class _Turn(FunctionClassifier):
    """Puts one image's question to every version of it that a defence or an attack makes."""

    def __init__(
        self, ask: Ask, question: Question, classes: list[int], words: list[str], size: Size
    ) -> None:
        box = BlackBox(lambda pixels: [self._class_of(image) for image in pixels])
        super().__init__(box, Classes(len(words)), size)
        self._ask, self._question, self._offered, self._words = ask, question, classes, words
        self._replies: list[str] = []

    def exchange(self) -> Exchange | None:
        replies = dict.fromkeys(self._replies)
        return Exchange(self._question.text, "\n".join(replies)) if replies else None

    def _class_of(self, pixels: Pixels) -> int | None:
        if (said := self._ask(pixels, self._question)) is None:
            return None
        # JSON can spell half of a surrogate pair, which no file can hold.
        self._replies.append(said.text.encode(errors="replace").decode())
        if said.is_refusal:
            return None
        if (outright := named_outright(said.text, self._words)) is not None:
            return outright
        place = chosen_option(said.text, self._question.options)
        return None if place is None else self._offered[place]
