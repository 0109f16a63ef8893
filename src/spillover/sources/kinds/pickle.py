"""A pickle of a whole model, which is opened only if the user trusts it."""

from dataclasses import dataclass
from typing import Any

import joblib
import torch

from spillover.sources.interface import Model
from spillover.sources.kinds.estimator import EstimatorModel, EstimatorSettings
from spillover.sources.kinds.file import FileSource
from spillover.sources.kinds.foreign import BUILD_IT, WEIGHTS_ALONE
from spillover.sources.kinds.live import as_model
from spillover.support.errors import InputError, describe
from spillover.support.specs import split_settings

_TORCH_PICKLES = (".pt", ".pth")


class ObjectFile(FileSource):
    """A file that holds a Python object."""

    defaults = EstimatorSettings()

    def _usual_scalings(self) -> tuple[str, list[str]]:
        return "scale=255", ["scale=1"]

    def _as_model(self, found: Any) -> Model:
        if hasattr(found, "classes_"):
            return EstimatorModel(found, self.settings)
        if not callable(found) or self.settings != self.defaults:
            raise InputError(
                f"{self.path} holds a {type(found).__name__}, not a fitted scikit-learn classifier "
                f"or a whole torch module without settings. {WEIGHTS_ALONE}"
            )
        return as_model(found)


@dataclass(frozen=True)
class PickleFile(ObjectFile):
    endings = (*_TORCH_PICKLES, ".pkl", ".pickle", ".joblib")

    def __post_init__(self) -> None:
        if not self.trusted:
            advice = f" {WEIGHTS_ALONE}" if self.path.suffix.lower() in _TORCH_PICKLES else ""
            raise InputError(
                f"{split_settings(self.spec)[0]} is a pickle, which can run any code when it is "
                "opened. If you trust it, add --trust-pickle; otherwise ask for an ONNX or a skops "
                f"file.{advice}"
            )

    def _read(self) -> Model:
        try:
            if self.path.suffix.lower() in _TORCH_PICKLES:
                found = torch.load(self.path, "cpu", weights_only=False)
            else:
                found = joblib.load(self.path)
        except Exception as error:
            cause = describe(error)[:200]
            raise InputError(f"{self.path} cannot be opened ({cause}). {BUILD_IT}") from error
        return self._as_model(found)
