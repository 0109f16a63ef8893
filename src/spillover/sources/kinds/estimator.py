"""A scikit-learn classifier as a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from spillover.classical.hog import HOG
from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.models.black_box import BlackBox
from spillover.models.outputs import multi_label
from spillover.sources.box import BoxModel
from spillover.sources.interface import Outputs
from spillover.support.specs import Positive, Side

_LOWEST_SCORE = -1e9


@dataclass(frozen=True)
class EstimatorSettings:
    size: Side | None = None
    scale: Positive | None = None
    """The value of a white pixel. Without it, the estimator gets bytes."""


class EstimatorModel(BoxModel):
    """A fitted classifier on N×H×W×3 pixels, or on each image's pixels in one row."""

    may_use_hog = True

    def __init__(self, model: Any, settings: EstimatorSettings = EstimatorSettings()) -> None:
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
        """Outputs follow `classes_`. Numbers other than 0 to K − 1 keep their places if needed."""
        if any(np.ndim(entry) for entry in self.model.classes_):
            raise multi_label(type(self.model).__name__, "it has a list of classes for each output")
        own = np.asarray(self.model.classes_)
        numbered = own.dtype.kind in "iuf"
        if numbered and not data.names and len(own) != data.count and own.min() >= 0:
            places, classes = own.astype(np.int64), Classes(int(own.max()) + 1)
        else:
            names = own.astype(np.int64 if numbered else str).astype(str).tolist()
            places = np.arange(len(own))
            classes = Classes.named(names) if data.names or not numbered else Classes(len(own))
        place_of = dict(zip(own.tolist(), places, strict=True))
        methods = ("decision_function", "predict_proba")
        score = next((getattr(self.model, m) for m in methods if hasattr(self.model, m)), None)

        def predict(pixels: NDArray[np.uint8]) -> list[int]:
            labels = self.model.predict(self._inputs(pixels))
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

    def _inputs(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        scale = self.settings.scale
        values = pixels if scale is None else pixels * (scale / 255)
        flat = getattr(self.model, "n_features_in_", None) == pixels[0].size
        return values.reshape(len(values), -1) if flat else values
