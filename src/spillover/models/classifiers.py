"""Networks and plain functions as classifiers."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.models.black_box import BlackBox
from spillover.models.classifier import (
    Classifier,
    has_answer,
    to_images,
    to_pixels,
    top_class,
    trial_images,
)
from spillover.models.fast.accelerate import accelerate
from spillover.models.network import Size, enlarged_size, frozen_copy, size_of
from spillover.models.network import resize as resized
from spillover.models.non_classes import NO_ANSWER
from spillover.models.replies import ReplyReader, joined, with_gaps
from spillover.models.runtime.chunks import Chunker

_CERTAIN = 30.0
_FUNCTION_CHUNK = 256


class NetworkClassifier(Classifier):
    """Scores in float32. `sample` is one of the study's images, on the device to use."""

    def __init__(self, model: nn.Module, sample: Tensor, chunk: int | None = None) -> None:
        original = frozen_copy(model, sample)
        self._fast = accelerate(original, sample, gradients=False)
        self._input_size = original.input_size or size_of(sample)
        self._enlarged_size = cache(partial(enlarged_size, original, sample))
        self.device = sample.device
        self._chunker = Chunker.for_network(original, sample, chunk)

    def logits(self, images: Tensor, *, resize: bool = True) -> Tensor:
        size = self._input_size if resize else self._enlarged_size(size_of(images))

        def score(rows: slice) -> Any:
            with torch.no_grad():
                return self._fast(images[rows].to(self.device), size=size).to(images.device)

        return torch.cat(list(self._chunker.map(score, len(images))))


class FunctionClassifier(Classifier):
    """A black box that answers with class indices, class names or N×K scores.

    Indices and names are those of the model's own classes, else of the data's `classes`. The count
    of classes stands for any other class.
    """

    def __init__(
        self, model: BlackBox, classes: Classes, size: Size, chunk: int | None = None
    ) -> None:
        self._model, self._classes = model, model.classes or classes
        self._size = model.input_size or size
        self._chunker = Chunker(chunk or _FUNCTION_CHUNK)
        self._reader = ReplyReader(self._classes, cache(partial(_stays_in_0_1, model, self._size)))

    def logits(self, images: Tensor, *, resize: bool = True) -> Tensor:
        answers = self.answers(to_pixels(resized(images, self._size)), scores=True)
        if answers.ndim == 1:
            labels = torch.from_numpy(answers)[:, None]
            width = self._classes.count + 1 if (labels != NO_ANSWER).any() else 1
            return ((labels == torch.arange(width)) * _CERTAIN).where(
                labels != NO_ANSWER, torch.nan
            )
        scores = torch.from_numpy(answers).float()
        answered = has_answer(scores)
        given, scores = scores[answered], scores.where(answered[:, None], torch.nan)
        if (given >= 0).all() and torch.allclose(given.sum(1), torch.ones(1), atol=1e-3):
            return scores.log().clamp_min(-_CERTAIN)
        return scores

    def predict(self, pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
        answers = self.answers(pixels)
        return answers if answers.ndim == 1 else top_class(torch.from_numpy(answers))

    def answers(self, pixels: NDArray[np.uint8], *, scores: bool = False) -> NDArray[Any]:
        """N indices or N×K scores. `scores` prefers the latter, where the model gives both."""
        if pixels.shape[1:3] != self._size:
            pixels = to_pixels(resized(to_images(pixels), self._size))
        function = (scores and self._model.scores) or self._model.predict

        def ask(rows: slice) -> NDArray[Any]:
            # A copy, since the function may write into what it is given.
            return self._reader.read(function(pixels[rows].copy()), rows.stop - rows.start)

        return joined(list(self._chunker.map(ask, len(pixels))))


def _stays_in_0_1(model: BlackBox, size: Size) -> bool:
    """Whether a single score is a probability. A logit would stray."""
    pixels = to_pixels(trial_images(size))
    values = with_gaps(model.predict(pixels), len(pixels))
    return values.dtype.kind != "f" or not np.any((values < 0) | (values > 1))
