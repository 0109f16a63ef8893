"""A model that is known only by what it answers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.labels import MOST_CLASSES
from spillover.models.black_box import BlackBox
from spillover.models.classifier import Classifier, to_pixels
from spillover.models.classifiers import FunctionClassifier, NetworkClassifier
from spillover.models.network import Network, resize, size_of
from spillover.models.non_classes import NO_ANSWER
from spillover.models.replies import numbered_as_they_come
from spillover.sources.interface import Model, Outputs
from spillover.support.user_code.fingerprint import fingerprint

_TRIES = 8


class BoxModel(Model):
    def __init__(self, box: BlackBox) -> None:
        self._box, self.input_size = box, box.input_size

    def box_for(self, data: Classes) -> BlackBox:
        return self._box

    def classifier(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier:
        box = self.box_for(data)
        if not (data.count or box.classes):
            box, data = (
                replace(box, predict=numbered_as_they_come(box.predict)),
                Classes(MOST_CLASSES),
            )
        return FunctionClassifier(box, data, size_of(sample), chunk)

    def classes(self, data: Classes, sample: Tensor) -> Classes:
        answers = self._first_answer(data, sample, scores=False)
        own = self.box_for(data).classes
        return own or (data if answers.ndim == 1 else Classes(answers.shape[1]))

    def gives_scores(self, data: Classes, sample: Tensor) -> bool:
        return bool(self._box.twin) or self._first_answer(data, sample, scores=True).ndim == 2

    def fingerprint(self) -> str:
        return fingerprint(self._box, skip_unreadable=True)

    def network(self) -> nn.Module | None:
        box = self._box
        return box.twin and Network(box.twin(), input_size=box.input_size, classes=box.classes)

    def scorer(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier:
        """A HOG pipeline's scores come from its twin."""
        if (twin := self.network()) is not None:
            return NetworkClassifier(twin, sample, chunk)
        return self.classifier(data, sample, chunk)

    def at_own_size(self, sample: Tensor) -> Tensor:
        return resize(sample.cpu(), self.input_size)

    def raw_outputs(self, images: ImageSet) -> Iterator[Outputs]:
        assert images.size is not None
        classes = images.classes if images.labelled else Classes(2)
        yield FunctionClassifier(self._box, classes, images.size).answers

    def _first_answer(self, data: Classes, sample: Tensor, *, scores: bool) -> NDArray[Any]:
        """For the sample or, while that gets no answer, for slightly changed copies."""
        classifier = FunctionClassifier(self.box_for(data), data, size_of(sample))
        for shift in range(_TRIES):
            moved = sample.roll(shift, 3) + shift / 255
            answers = classifier.answers(to_pixels(moved), scores=scores)
            if answers.ndim == 2 or answers[0] != NO_ANSWER:
                break
        return answers
