"""Networks and plain functions as classifiers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes, fold
from spillover.models.accelerate import accelerate
from spillover.models.chunks import Chunker, is_out_of_memory
from spillover.models.classifier import Classifier, to_pixels
from spillover.models.network import Size, frozen_copy
from spillover.models.network import resize as resized

_CERTAIN = 30.0
_FUNCTION_CHUNK = 256


class NetworkClassifier(Classifier):
    """Scores in float32. `sample` is one of the study's images, on the device to use."""

    def __init__(self, model: nn.Module, sample: Tensor, chunk: int | None = None) -> None:
        original = frozen_copy(model, sample)
        self._fast = accelerate(original, sample, gradients=False)
        self._study_size = sample.shape[2], sample.shape[3]
        self._input_size = original.input_size or self._study_size
        self._device = sample.device
        self._chunker = Chunker.for_network(original, sample, chunk)
        self._takes_any_size = True

    def logits(self, images: Tensor, *, resize: bool = True) -> Tensor:
        if not resize and self._takes_any_size:
            sides = zip(images.shape[2:], self._input_size, self._study_size, strict=True)
            height, width = (round(side * own / study) for side, own, study in sides)
            try:
                return self._logits(images, (height, width))
            except (RuntimeError, ValueError, AssertionError) as error:
                if is_out_of_memory(error):
                    raise
                self._takes_any_size = False
        return self._logits(images, self._input_size)

    def _logits(self, images: Tensor, size: Size) -> Tensor:
        def score(rows: slice) -> Any:
            with self._fast.borrowed() as network, torch.no_grad():
                return network(images[rows].to(self._device), size).cpu()

        return _finite(torch.cat(list(self._chunker.map(score, len(images)))))


class FunctionClassifier(Classifier):
    """A function from N×H×W×3 bytes to class indices, class names or N×K scores.

    Indices and names are those of `classes`; `classes.count` stands for any other answer.
    """

    def __init__(
        self, function: Callable[[Any], Any], classes: Classes, size: Size, chunk: int | None = None
    ) -> None:
        self._function, self._classes, self._size = function, classes, size
        self._chunker = Chunker(chunk or _FUNCTION_CHUNK)

    def logits(self, images: Tensor, *, resize: bool = True) -> Tensor:
        answers = self.answers(to_pixels(resized(images, self._size)))
        if answers.ndim == 1:
            return F.one_hot(torch.from_numpy(answers), self._classes.count + 1) * _CERTAIN
        scores = torch.from_numpy(answers).float()
        if scores.min() >= 0 and torch.allclose(scores.sum(1), torch.ones(1), atol=1e-3):
            return scores.log().clamp_min(-_CERTAIN)
        return scores

    def predict(self, pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
        if pixels.shape[1:3] != self._size:
            return super().predict(pixels)
        answers = self.answers(pixels)
        return answers if answers.ndim == 1 else answers.argmax(1)

    def answers(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """N indices or N×K scores."""
        # A copy, since the function may write into what it is given.
        chunks = self._chunker.map(lambda rows: self._ask(pixels[rows].copy()), len(pixels))
        return np.concatenate(list(chunks))

    def _ask(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        answer = self._function(pixels)
        values = np.asarray(answer.detach().cpu() if isinstance(answer, Tensor) else answer)
        if values.ndim not in (1, 2) or len(values) != len(pixels):
            raise ValueError(
                f"it returned shape {values.shape} for {len(pixels)} images, and should return "
                "a label or a row of scores for each"
            )
        if values.ndim == 2 and values.shape[1] > 1:
            return _finite(torch.tensor(values, dtype=torch.float64)).numpy()
        values = values.reshape(-1)
        if values.dtype.kind in "OUS":
            return self._indices_of(values)
        if not np.array_equal(values, np.round(values)):
            raise ValueError("it returned one fraction an image; return a score for each class")
        known = (values >= 0) & (values < self._classes.count)
        return np.where(known, values, self._classes.count).astype(np.int64)

    def _indices_of(self, names: NDArray[Any]) -> NDArray[np.int64]:
        classes = self._classes
        indices = {str(index): index for index in range(classes.count)}
        for spellings in (classes.wordnet_ids, classes.names):
            indices |= {fold(name): index for index, name in enumerate(spellings or ())}
        return np.array([indices.get(fold(name), classes.count) for name in names.astype(str)])


def _finite(scores: Tensor) -> Tensor:
    if scores.isnan().any():
        raise ValueError("it returned scores that are not numbers (NaN)")
    return scores
