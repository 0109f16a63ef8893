"""scikit-learn classifiers in skops files."""

from importlib import import_module
from pathlib import Path
from typing import Any

from spillover.sources.interface import Model
from spillover.sources.kinds.pickle import ObjectFile
from spillover.support.errors import InputError, describe, import_extra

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
    "sklearn.metrics._scorer",
    "sklearn.model_selection._split",
    "sklearn.neighbors._ball_tree",
    "sklearn.neighbors._kd_tree",
    "sklearn.neural_network._stochastic_optimizers",
    "sklearn.tree._tree",
    "sklearn.utils._bunch",
    "sklearn.utils._metadata_requests",
}
# Their functions only compute scores, for searches and for choosing features.
_SCORING_MODULES = {
    "sklearn.feature_selection._mutual_info",
    "sklearn.feature_selection._univariate_selection",
    "sklearn.metrics._classification",
    "sklearn.metrics._ranking",
}


class SkopsFile(ObjectFile):
    endings = (".skops",)

    def _read(self) -> Model:
        return self._as_model(_read_skops(self.path, trusted=self.trusted))


def _read_skops(path: Path, *, trusted: bool) -> Any:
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
    """What one of those modules defines. What they merely import could be anything."""
    module, _, own_name = name.rpartition(".")
    if module not in _HARMLESS_MODULES | _SCORING_MODULES:
        return False
    found = getattr(import_module(module), own_name, None)
    is_allowed = isinstance(found, type) or module in _SCORING_MODULES
    return is_allowed and getattr(found, "__module__", None) == module
