"""Networks and plain functions as classifiers."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes, fold
from spillover.data.stores import as_array
from spillover.models.accelerate import accelerate
from spillover.models.black_box import BlackBox
from spillover.models.chunks import Chunker
from spillover.models.classifier import Classifier, to_images, to_pixels, trial_images
from spillover.models.network import Size, enlarged_size, frozen_copy, size_of
from spillover.models.network import resize as resized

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

        return _finite(torch.cat(list(self._chunker.map(score, len(images)))))


class FunctionClassifier(Classifier):
    """A black box that answers with class indices, class names or N×K scores.

    Indices and names are those of the model's own classes, else of the data's `classes`. The count
    of classes stands for any other answer.
    """

    def __init__(
        self, model: BlackBox, classes: Classes, size: Size, chunk: int | None = None
    ) -> None:
        self._model, self._classes = model, model.classes or classes
        self._size = model.input_size or size
        self._chunker = Chunker(chunk or _FUNCTION_CHUNK)

    def logits(self, images: Tensor, *, resize: bool = True) -> Tensor:
        answers = self.answers(to_pixels(resized(images, self._size)), scores=True)
        if answers.ndim == 1:
            return F.one_hot(torch.from_numpy(answers), self._classes.count + 1) * _CERTAIN
        scores = torch.from_numpy(answers).float()
        if scores.min() >= 0 and torch.allclose(scores.sum(1), torch.ones(1), atol=1e-3):
            return scores.log().clamp_min(-_CERTAIN)
        return scores

    def predict(self, pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
        answers = self.answers(pixels)
        return answers if answers.ndim == 1 else answers.argmax(1)

    def answers(self, pixels: NDArray[np.uint8], *, scores: bool = False) -> NDArray[Any]:
        """N indices or N×K scores. `scores` prefers the latter, where the model gives both."""
        if pixels.shape[1:3] != self._size:
            pixels = to_pixels(resized(to_images(pixels), self._size))
        ask = partial(self._ask, (scores and self._model.scores) or self._model.predict)
        # A copy, since the function may write into what it is given.
        chunks = self._chunker.map(lambda rows: ask(pixels[rows].copy()), len(pixels))
        return np.concatenate(list(chunks))

    def _ask(self, function: Callable[[Any], Any], pixels: NDArray[np.uint8]) -> NDArray[Any]:
        values = as_array(function(pixels))
        if values.ndim not in (1, 2) or len(values) != len(pixels):
            raise ValueError(
                f"it returned shape {values.shape} for {len(pixels)} images, and should return "
                "a label or a row of scores for each"
            )
        single = values.size == len(pixels) and values.dtype.kind == "f"
        if single and (self._classes.count <= 2 or not np.array_equal(values, values.round())):
            values = values.reshape(-1, 1)
            values = np.hstack([1 - values if self._gives_probability else 0 * values, values])
        if values.ndim == 2 and values.shape[1] > 1:
            return _finite(torch.tensor(values, dtype=torch.float64)).numpy()
        values = values.reshape(-1)
        if values.dtype.kind in "OUS":
            return self._indices_of(values)
        known = (values >= 0) & (values < self._classes.count)
        return np.where(known, values, self._classes.count).astype(np.int64)

    @cached_property
    def _gives_probability(self) -> bool:
        """Whether a single score is class 1's probability. A logit would stray from [0, 1]."""
        values = as_array(self._model.predict(to_pixels(trial_images(self._size))))
        return not np.any((values < 0) | (values > 1))

    def _indices_of(self, names: NDArray[Any]) -> NDArray[np.int64]:
        classes = self._classes
        indices = {str(index): index for index in range(classes.count)}
        for spellings in (classes.wordnet_ids, classes.names):
            indices |= {fold(name): index for index, name in enumerate(spellings or ())}
        exact = {name: index for index, name in enumerate(classes.names or ())}
        found = (exact.get(n, indices.get(fold(n), classes.count)) for n in names.astype(str))
        return np.fromiter(found, np.int64)


def _finite(scores: Tensor) -> Tensor:
    if scores.isnan().any():
        raise ValueError("it returned scores that are not numbers (NaN)")
    return scores
