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
    "sklearn.neighbors._ball_tree",
    "sklearn.neighbors._kd_tree",
    "sklearn.neural_network._stochastic_optimizers",
    "sklearn.tree._tree",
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
    """A class that one of those modules defines; what they merely import could be anything."""
    module, _, own_name = name.rpartition(".")
    found = getattr(import_module(module), own_name, None) if module in _HARMLESS_MODULES else None
    return isinstance(found, type) and found.__module__ == module
