"""What an audited target gives an attacker who has it."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from spillover.auditing.soundness import (
    gradients_are_partial,
    gradients_mislead,
    has_gradients,
    is_random,
)
from spillover.classical.hog import HOG
from spillover.data.classes import Classes
from spillover.models.hubs.architectures import imagenet_classes
from spillover.models.network import Size, frozen_copy, size_of
from spillover.models.runtime.devices import own_modes
from spillover.sources.inspection import Inspector
from spillover.sources.interface import Model, Source
from spillover.sources.matched import MatchedModel
from spillover.sources.size import failure_at_size
from spillover.support.errors import ModelError, blaming_the_model
from spillover.support.randomness import private_global_state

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
    partial: bool = False
    """Whether its gradients leave out a part of it, where they are not masked."""

    @classmethod
    def to(
        cls, name: str, source: Source, model: Model | None, inspector: Inspector, images: Tensor
    ) -> Self:
        """`model` is None if it has yet to be trained. `images` are a few to try it on."""
        classes, sample = inspector.classes, inspector.sample
        if model is None or (model.refusal and inspector.can_train):
            assert source.trainer is not None
            smooth, hog = source.trainer.has_gradients, source.trainer.hog
            return cls(smooth, smooth, False, _twins_of(hog) if hog and not smooth else [])
        try:
            with blaming_the_model(), own_modes(sample.device), private_global_state():
                found, network = inspector.inspect(name, source, loaded=model), model.network()
                gradients = masked = partial = False
                if network is not None:
                    frozen = frozen_copy(network, sample)
                    gradients = has_gradients(frozen, images)
                    masked = gradients and gradients_mislead(frozen, images)
                    # A HOG twin's gradient is smoothed on purpose.
                    if gradients and not masked and not model.hog:
                        partial = gradients_are_partial(frozen, images)
                scores = model.gives_scores(classes, sample)
                random = is_random(model.classifier(classes, sample), images)
        except ModelError as error:
            raise failure_at_size(name, source, error, classes, sample) from error
        imagenet = isinstance(found, MatchedModel) and _are_imagenets(found.classes)
        twins = _twins(model, size_of(sample), guess=not imagenet) if network is None else []
        return cls(gradients, scores, imagenet, twins, model.holds_weights, random, masked, partial)


def _are_imagenets(classes: Classes) -> bool:
    """A model that gives only labels has the data's classes, which may lack the last few."""
    count = imagenet_classes().count
    return bool(classes.wordnet_ids) or 0.9 * count < classes.count <= count


def _twins(model: Model, size: Size, *, guess: bool) -> list[str]:
    """With the target's HOG settings where they can be read, else with the defaults."""
    if model.hog:
        return _twins_of(model.hog)
    could_be_hog = guess and model.may_use_hog and all(side in _HOG_SIDES for side in size)
    return ["hog-rbf-svm"] if could_be_hog else []


def _twins_of(hog: HOG) -> list[str]:
    settings = ",".join(f"{setting}={getattr(hog, setting)}" for setting in _HOG_SETTINGS)
    return [f"{name}:{settings}" for name in ("hog-rbf-svm", "hog-linear-svm")]
