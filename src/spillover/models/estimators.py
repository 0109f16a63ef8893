"""scikit-learn estimators as targets, live or from skops files."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.data.classes import Classes
from spillover.errors import InputError, describe, import_extra
from spillover.models.black_box import BlackBox
from spillover.models.outputs import multi_label
from spillover.specs import Positive, Side

# Fitted estimators hold these, and skops does not vouch for them. Making one touches only memory.
_HARMLESS_MODULES = {
    "spillover.classical.hog",
    "sklearn._loss._loss",
    "sklearn._loss.link",
    "sklearn._loss.loss",
    "sklearn.calibration",
    "sklearn.ensemble._hist_gradient_boosting.binning",
    "sklearn.ensemble._hist_gradient_boosting.predictor",
    "sklearn.linear_model._sgd_fast",
    "sklearn.metrics._dist_metrics",
    "sklearn.neighbors._ball_tree",
    "sklearn.neighbors._kd_tree",
    "sklearn.neural_network._stochastic_optimizers",
    "sklearn.tree._tree",
}
_LOWEST_SCORE = -1e9


@dataclass(frozen=True)
class EstimatorSettings:
    size: Side | None = None
    scale: Positive | None = None
    """The value of a white pixel. Without it, the estimator gets bytes."""


@dataclass(frozen=True)
class Estimator:
    """A fitted classifier on N×H×W×3 pixels, or on each image's pixels in one row."""

    model: Any
    settings: EstimatorSettings = EstimatorSettings()

    def black_box(self, data: Classes) -> BlackBox:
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
        side = self.settings.size
        return BlackBox(
            predict, scores if usable else None, classes, (side, side) if side else None
        )

    def _inputs(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        scale = self.settings.scale
        values = pixels if scale is None else pixels * (scale / 255)
        flat = getattr(self.model, "n_features_in_", None) == pixels[0].size
        return values.reshape(len(values), -1) if flat else values


def read_skops(path: Path, *, trusted: bool) -> Any:
    """The estimator in a skops file. Types from other packages are loaded only if `trusted`."""
    skops = import_extra("skops.io", "skops")
    try:
        unknown = skops.get_untrusted_types(file=path)
        foreign = [name for name in unknown if not _is_harmless(name)]
        if trusted or not foreign:
            return skops.load(path, trusted=unknown)
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as a skops file ({describe(error)[:200]}). Save the model "
            "with skops.io.dump, and install the packages that it uses."
        ) from error
    raise InputError(
        f"{path} would run code from {', '.join(foreign)}. If you trust the file, add "
        "--trust-pickle."
    )


def _is_harmless(name: str) -> bool:
    """A class that one of those modules defines; what they merely import could be anything."""
    module, _, own_name = name.rpartition(".")
    found = getattr(import_module(module), own_name, None) if module in _HARMLESS_MODULES else None
    return isinstance(found, type) and found.__module__ == module
