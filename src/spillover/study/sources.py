"""Where a study's model comes from, and how it becomes a classifier."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from spillover.classical.pipelines import PIPELINES, HogPipeline
from spillover.data.classes import Classes
from spillover.errors import InputError, unknown
from spillover.models.classifier import Classifier
from spillover.models.loading import NamedNetwork, parse_model
from spillover.models.network import Size
from spillover.models.stored import ModelFolder
from spillover.models.targets import FunctionClassifier, NetworkClassifier
from spillover.plugins import Plugin
from spillover.randomness import private_global_state
from spillover.specs import configure, split_settings


@dataclass(frozen=True)
class Live:
    """An object that the caller holds."""

    model: Any

    def load(self) -> Any:
        return self.model


@dataclass(frozen=True)
class NamedPipeline:
    name: str
    pipeline: HogPipeline

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self.pipeline)


@dataclass(frozen=True)
class FittedPipeline:
    predict: Any
    classes: Classes
    input_size: Size


Loadable = NamedNetwork | ModelFolder | Plugin | Live
Source = Loadable | NamedPipeline


def parse_source(model: Any) -> Source:
    if not isinstance(model, str):
        return Live(model)
    name, settings = split_settings(model)
    if name.lower() in PIPELINES:
        return NamedPipeline(name.lower(), configure(PIPELINES[name.lower()], settings, model))
    source = parse_model(model) if not name.lower().startswith("hog-") or not settings else None
    if source is None or (isinstance(source, NamedNetwork) and name.lower().startswith("hog")):
        raise unknown("HOG target", name, PIPELINES)
    return source


def load(source: Loadable) -> Any:
    """A torch module, a fitted pipeline, or a function from pixels to answers."""
    if isinstance(source, ModelFolder):
        card = source.card()
        if card.kind == "network":
            with private_global_state():
                return source.network()
        pipeline = configure(PIPELINES[card.architecture], card.settings, str(source.path))
        predict = partial(pipeline.predict, source.arrays())
        return FittedPipeline(predict, card.classes, card.input_size)
    with private_global_state():
        model = source.load()
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class. Make an instance of it, and name that.")
    if not callable(model) and not hasattr(model, "predict"):
        raise InputError(
            f"A {type(model).__name__} is not a model. Give a torch module, an estimator with "
            "`predict`, or a function from N×H×W×3 uint8 arrays to labels or scores."
        )
    return model


def as_classifier(model: Any, classes: Classes, sample: Tensor, chunk: int | None) -> Classifier:
    if isinstance(model, nn.Module):
        return NetworkClassifier(model, sample, chunk)
    return as_function(model, classes, (sample.shape[2], sample.shape[3]), chunk)


def as_function(
    model: Any, classes: Classes, size: Size, chunk: int | None = None
) -> FunctionClassifier:
    if isinstance(model, FittedPipeline):
        classes, size = model.classes, model.input_size
    return FunctionClassifier(getattr(model, "predict", model), classes, size, chunk)
