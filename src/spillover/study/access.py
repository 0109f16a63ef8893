"""What an audited target gives an attacker who has it."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import BaseEstimator
from torch import Tensor, nn

from spillover.classical.hog import HOG
from spillover.data.classes import Classes
from spillover.errors import InputError, ModelError, blaming_the_model
from spillover.models.black_box import BlackBox
from spillover.models.devices import own_modes
from spillover.models.estimators import Estimator
from spillover.models.headless import Headless
from spillover.models.hubs import imagenet_classes
from spillover.models.network import Size, frozen_copy, size_of
from spillover.models.stored import ModelFolder
from spillover.randomness import private_global_state
from spillover.study.inspection import Inspector
from spillover.study.models import StudyModel
from spillover.study.size_advice import size_advice
from spillover.study.soundness import gradients_mislead, has_gradients, is_random
from spillover.study.sources import (
    NamedPipeline,
    Source,
    as_classifier,
    as_network,
    must_fit,
    stored_pipeline,
)

_HOG_SETTINGS = ("orientations", "cell", "block", "block_norm")
_HOG_SIDES = range(24, 129)


@dataclass(frozen=True)
class Access:
    gradients: bool
    scores: bool
    imagenet: bool
    """Whether it tells ImageNet's classes apart, so that pretrained surrogates will do."""
    twins: list[str]
    """HOG pipelines to fit in its likeness."""
    weights: bool = True
    """False for a function, which may stand for a service whose weights nobody else has."""
    random: bool = False
    masked: bool = False
    """Whether its gradients are there, but show no way to fool it."""

    @classmethod
    def to(
        cls, name: str, source: Source, model: Any, inspector: Inspector, images: Tensor
    ) -> Self:
        """`images` are a few of the data's, to try the model on."""
        size = size_of(inspector.sample)
        if isinstance(source, NamedPipeline):
            smooth = source.pipeline.has_gradients
            return cls(smooth, smooth, False, [] if smooth else _twins_of(source.pipeline))
        if must_fit(source) or (isinstance(model, Headless) and inspector.can_train):
            return cls(gradients=True, scores=True, imagenet=False, twins=[])
        try:
            with blaming_the_model(), own_modes(inspector.sample.device), private_global_state():
                found, network = inspector.inspect(name, source, loaded=model), as_network(model)
                frozen = None if network is None else frozen_copy(network, inspector.sample)
                gradients = frozen is not None and has_gradients(frozen, images)
                masked = frozen is not None and gradients and gradients_mislead(frozen, images)
                scores = inspector.gives_scores(model)
                classifier = as_classifier(model, inspector.classes, inspector.sample, None)
                random = is_random(classifier, images)
        except ModelError as error:
            advice = size_advice(source, inspector.classes, inspector.sample)
            raise InputError(
                f"{name} fails on a {size[0]}×{size[1]} image ({error}).{advice}"
            ) from error
        imagenet = isinstance(found, StudyModel) and _are_imagenets(found.classes)
        twins = _twins(source, model, size, guess=not imagenet) if network is None else []
        weights = isinstance(model, nn.Module | Estimator | BlackBox)
        return cls(gradients, scores, imagenet, twins, weights, random, masked)


def _are_imagenets(classes: Classes) -> bool:
    """A model that gives only labels has the data's classes, which may lack the last few."""
    count = imagenet_classes().count
    return bool(classes.wordnet_ids) or 0.9 * count < classes.count <= count


def _twins(source: Source, model: Any, size: Size, *, guess: bool) -> list[str]:
    """With the target's HOG settings where they can be read, else with the defaults."""
    if isinstance(source, ModelFolder):
        return _twins_of(stored_pipeline(source))
    estimator = model.model if isinstance(model, Estimator) else None
    steps = estimator.get_params().values() if isinstance(estimator, BaseEstimator) else ()
    if hog := next((step for step in steps if isinstance(step, HOG)), None):
        return _twins_of(hog)
    could_be_hog = guess and (isinstance(model, Estimator) or callable(model))
    return ["hog-rbf-svm"] if could_be_hog and all(side in _HOG_SIDES for side in size) else []


def _twins_of(hog: Any) -> list[str]:
    settings = ",".join(f"{setting}={getattr(hog, setting)}" for setting in _HOG_SETTINGS)
    return [f"{name}:{settings}" for name in ("hog-rbf-svm", "hog-linear-svm")]
