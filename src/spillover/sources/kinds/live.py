"""A module, an estimator or a function that the caller holds."""

from dataclasses import dataclass
from inspect import isfunction, signature
from typing import Any

from torch import nn

from spillover.models.black_box import BlackBox
from spillover.sources.box import BoxModel
from spillover.sources.interface import Model, Source
from spillover.sources.kinds.estimator import EstimatorModel
from spillover.sources.module import ModuleModel
from spillover.support.errors import InputError


@dataclass(frozen=True)
class Live(Source):
    given: Any

    runs_users_code = True

    def _open(self) -> Model:
        return as_model(self.given)


class _Function(BoxModel):
    holds_weights = False
    may_use_hog = True


def as_model(given: Any) -> Model:
    if isinstance(given, type):
        raise InputError(f"{given.__name__} is a class. Make an instance of it, and name that.")
    if not (callable(given) or hasattr(given, "predict")):
        raise InputError(
            f"A {type(given).__name__} is not a model. Give a torch module, an estimator with "
            "`predict`, or a function from N×H×W×3 uint8 arrays to labels or scores."
        )
    if hasattr(given, "classes_"):
        return EstimatorModel(given)
    if isinstance(given, nn.Module):
        return ModuleModel(given)
    if isfunction(given) and not signature(given, follow_wrapped=False).parameters:
        raise InputError(
            f"{given.__name__} takes no images. If it builds the model, call it, as in "
            f"`network = {given.__name__}()`, and name the result."
        )
    return _Function(BlackBox(getattr(given, "predict", given)))
