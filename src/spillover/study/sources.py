"""Where a study's model comes from, and how it becomes a classifier."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from spillover.classical.pipelines import PIPELINES, HogPipeline, parse_pipeline
from spillover.data.classes import Classes
from spillover.errors import InputError, unknown
from spillover.models.black_box import BlackBox
from spillover.models.classifier import Classifier
from spillover.models.ensemble import Ensemble
from spillover.models.estimators import Estimator
from spillover.models.files import ModelFile
from spillover.models.loading import NamedNetwork, names_a_pipeline, parse_model
from spillover.models.network import Network, size_of
from spillover.models.stored import ModelFolder
from spillover.models.targets import FunctionClassifier, NetworkClassifier
from spillover.plugins import Plugin
from spillover.randomness import private_global_state
from spillover.specs import split_members, split_settings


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


@dataclass(frozen=True)
class Joined:
    """An ensemble of models that are ready to load."""

    members: tuple["Loadable", ...]

    def load(self) -> Ensemble:
        networks = [as_network(load(member)) for member in self.members]
        if None in networks:
            raise InputError("Every member of an ensemble needs gradients. Join only networks.")
        return Ensemble([network for network in networks if network is not None])


Loadable = NamedNetwork | ModelFolder | ModelFile | Plugin | Live | Joined
Source = Loadable | NamedPipeline


def parse_source(model: Any, *, trust_pickle: bool = False) -> Source:
    if not isinstance(model, str):
        return Live(model)
    if len(members := split_members(model)) > 1:
        return Joined(tuple(_ready_member(member, trust_pickle) for member in members))
    name, settings = split_settings(model)
    if name.lower() in PIPELINES:
        return NamedPipeline(name.lower(), parse_pipeline(name.lower(), settings, model))
    if names_a_pipeline(name):
        raise unknown("HOG target", name, PIPELINES)
    return parse_model(model, trust_pickle=trust_pickle)


def as_deployed(source: Source) -> Source:
    """An audit's target: timm's and torchvision's networks get their library's own crop."""
    if isinstance(source, Joined):
        members = (m.as_deployed() if isinstance(m, NamedNetwork) else m for m in source.members)
        return Joined(tuple(members))
    return source.as_deployed() if isinstance(source, NamedNetwork) else source


def must_fit(source: Source) -> bool:
    if isinstance(source, NamedNetwork):
        return source.needs_training
    return isinstance(source, NamedPipeline)


def trained_on(sources: Iterable[Source]) -> set[str]:
    """The hashes of the training images that these models' folders record."""
    digests: set[str] = set()
    for source in sources:
        if isinstance(source, Joined):
            digests |= trained_on(source.members)
        elif isinstance(source, ModelFolder):
            digests |= source.trained_on()
    return digests


def _ready_member(spec: str, trust_pickle: bool) -> Loadable:
    source = parse_source(spec, trust_pickle=trust_pickle)
    if isinstance(source, NamedPipeline) or must_fit(source):
        raise InputError(
            f"{spec} has to be trained first. Use `spillover train`, and join its folder."
        )
    return source


def load(source: Loadable) -> Any:
    """A torch module, a black box, an estimator, or a function from pixels to answers."""
    with private_global_state():
        if isinstance(source, ModelFolder):
            return source.network() if source.card().kind == "network" else _fitted(source)
        model = source.load()
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class. Make an instance of it, and name that.")
    usable = callable(model) or hasattr(model, "predict") or isinstance(model, Estimator)
    if not usable:
        raise InputError(
            f"A {type(model).__name__} is not a model. Give a torch module, an estimator with "
            "`predict`, or a function from N×H×W×3 uint8 arrays to labels or scores."
        )
    return Estimator(model) if hasattr(model, "classes_") else model


def stored_pipeline(folder: ModelFolder) -> HogPipeline:
    card = folder.card()
    return parse_pipeline(card.architecture, card.settings, str(folder.path))


def _fitted(folder: ModelFolder) -> BlackBox:
    card, arrays, pipeline = folder.card(), folder.arrays(), stored_pipeline(folder)
    twin = partial(pipeline.differentiable, arrays, card.input_size, card.classes.count)
    return BlackBox(
        partial(pipeline.predict, arrays),
        classes=card.classes,
        input_size=card.input_size,
        twin=twin if pipeline.has_gradients else None,
    )


def as_black_box(model: Any, classes: Classes) -> BlackBox:
    """Any loaded model but a torch module. `classes` are the data's."""
    if isinstance(model, Estimator):
        return model.black_box(classes)
    return model if isinstance(model, BlackBox) else BlackBox(getattr(model, "predict", model))


def as_classifier(model: Any, classes: Classes, sample: Tensor, chunk: int | None) -> Classifier:
    if isinstance(model, nn.Module):
        return NetworkClassifier(model, sample, chunk)
    return FunctionClassifier(as_black_box(model, classes), classes, size_of(sample), chunk)


def as_network(model: Any) -> nn.Module | None:
    """The model itself, or its differentiable twin, if it has gradients at all."""
    if isinstance(model, BlackBox) and model.twin:
        return Network(model.twin(), input_size=model.input_size, classes=model.classes)
    return model if isinstance(model, nn.Module) else None
