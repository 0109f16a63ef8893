"""A scikit-learn classifier as a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.classical.forests import quickened
from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.models.black_box import BlackBox
from spillover.models.classifier import to_pixels, trial_images
from spillover.models.copies.checked import nearby
from spillover.models.copies.recording import NoCopy
from spillover.models.copies.votes import in_places
from spillover.models.network import Network, size_of
from spillover.models.outputs import multi_label
from spillover.sources.box import BoxModel
from spillover.sources.interface import Outputs
from spillover.support.specs import Positive, Side

_LOWEST_SCORE = -1e9
# A vote or a calibration may differ from its members' scores on close calls.
_AGREED = 0.7


@dataclass(frozen=True)
class EstimatorSettings:
    size: Side | None = None
    scale: Positive | None = None
    """The value of a white pixel. Without it, the estimator gets bytes."""


class EstimatorModel(BoxModel):
    """A fitted classifier on N×H×W×3 pixels, or on each image's pixels in one row."""

    may_use_hog = smooths_gradients = True

    def __init__(self, model: Any, settings: EstimatorSettings = EstimatorSettings()) -> None:
        # Here, so that a study of networks does not wait for scikit-learn.
        from sklearn.base import BaseEstimator

        from spillover.classical.hog import HOG

        self.model, self.settings = model, settings
        super().__init__(
            BlackBox(model, input_size=(settings.size,) * 2 if settings.size else None)
        )
        steps = model.get_params().values() if isinstance(model, BaseEstimator) else ()
        self.hog = next((step for step in steps if isinstance(step, HOG)), None)

    def raw_outputs(self, images: ImageSet) -> Iterator[Outputs]:
        """None, since an estimator says what it was fitted on."""
        return iter(())

    def box_for(self, data: Classes) -> BlackBox:
        if any(np.ndim(entry) for entry in self.model.classes_):
            raise multi_label(type(self.model).__name__, "it has a list of classes for each output")
        places, classes = self._places(data)
        place_of = dict(zip(np.asarray(self.model.classes_).tolist(), places, strict=True))
        model, methods = quickened(self.model), ("decision_function", "predict_proba")
        score = next((getattr(model, m) for m in methods if hasattr(model, m)), None)

        def predict(pixels: NDArray[np.uint8]) -> list[int]:
            labels = model.predict(self._inputs(pixels))
            if np.shape(labels)[1:] not in ((), (1,)):
                raise multi_label(type(self.model).__name__, "it predicts a row of labels")
            return [place_of[label] for label in np.ravel(labels).tolist()]

        def scores(pixels: NDArray[np.uint8]) -> NDArray[Any]:
            assert score is not None
            values = score(self._inputs(pixels))
            if values.ndim == 1:
                values = np.stack([np.zeros_like(values), values], 1)
            absent = 0.0 if score.__name__ == "predict_proba" else _LOWEST_SCORE
            spread = np.full((len(pixels), classes.count), absent)
            spread[:, places] = values
            return spread

        # These give a score for each pair of classes.
        last = self.model.steps[-1][1] if hasattr(self.model, "steps") else self.model
        usable = score and getattr(last, "decision_function_shape", "ovr") == "ovr"
        return BlackBox(predict, scores if usable else None, classes, self.input_size)

    def differentiable(self, data: Classes, sample: Tensor, *, deployed: bool = False) -> nn.Module:
        from spillover.classical.foreign_twins import twin_of

        sample, (places, classes) = self.at_own_size(sample), self._places(data)
        images = torch.cat([nearby(sample), trial_images(size_of(sample))])
        examples = self._inputs(pixels := to_pixels(images))
        twin = _Twin(
            twin_of(self.model, examples),
            self.settings.scale or 255,
            examples.shape[1:],
            places,
            classes.count,
        )
        if np.mean(twin(images).argmax(1).numpy() == self.box_for(data).predict(pixels)) < _AGREED:
            raise NoCopy("its twin answers differently")
        return Network(twin, input_size=size_of(sample), classes=classes)

    def _places(self, data: Classes) -> tuple[NDArray[np.int64], Classes]:
        """Outputs follow `classes_`. Numbers other than 0 to K − 1 keep their places if needed."""
        own = np.asarray(self.model.classes_)
        numbered = own.dtype.kind in "iuf"
        if numbered and not data.names and len(own) != data.count and own.min() >= 0:
            return own.astype(np.int64), Classes(int(own.max()) + 1)
        names = own.astype(np.int64 if numbered else str).astype(str).tolist()
        classes = Classes.named(names) if data.names or not numbered else Classes(len(own))
        return np.arange(len(own)), classes

    def _inputs(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        scale = self.settings.scale
        values = pixels if scale is None else pixels * (scale / 255)
        flat = getattr(self.model, "n_features_in_", None) == pixels[0].size
        return values.reshape(len(values), -1) if flat else values


class _Twin(nn.Module):
    places: Tensor

    def __init__(
        self, scores: nn.Module, white: float, shape: Sequence[int], places: Any, count: int
    ) -> None:
        super().__init__()
        self.scores, self.white, self.shape, self.count = scores, white, shape, count
        self.register_buffer("places", torch.tensor(places))

    def forward(self, images: Tensor) -> Tensor:
        # Kernels and distances are small differences of large sums, which bfloat16 would lose.
        with torch.autocast(images.device.type, enabled=False):
            inputs = (self.white * images).permute(0, 2, 3, 1).reshape(-1, *self.shape)
            return in_places(self.scores(inputs), self.places, self.count)
