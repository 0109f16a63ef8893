"""Looking a model over before any long work: what it is, and how its classes meet the data's."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.attacks.recipe import Recipe
from spillover.data.classes import Classes, match_classes
from spillover.errors import InputError, ModelError, blaming_the_model
from spillover.fingerprint import files_read, fingerprint
from spillover.models.classifier import to_pixels
from spillover.models.hubs import imagenet_classes
from spillover.models.loading import NamedNetwork
from spillover.models.network import Network, frozen_copy
from spillover.models.small_cnn import SMALL_CNNS
from spillover.models.stored import ModelFolder
from spillover.models.surrogate import Surrogate
from spillover.models.training import trainable_network
from spillover.study.manifest import OTHER_CLASS, ModelRecord
from spillover.study.sources import (
    FittedPipeline,
    Loadable,
    NamedPipeline,
    Source,
    as_function,
    load,
)


@dataclass(frozen=True)
class StudyModel:
    """Small enough to send to a worker, which loads the model from `source`."""

    record: ModelRecord
    source: Loadable
    classes: Classes = field(repr=False)
    outputs: NDArray[np.int64] = field(repr=False)
    """The model's output index for each of the data's classes."""
    weights: str | None = None
    """A hash of a network's weights, to notice a file that changes during the run."""

    @property
    def name(self) -> str:
        return self.record.name

    def load(self) -> Any:
        model = load(self.source)
        if self.weights and _weights(model) != self.weights:
            raise ModelError("its weights changed after the run began")
        return model

    def in_data_classes(self, predictions: NDArray[np.int64], numbered: bool) -> NDArray[np.int64]:
        """Predictions as the data's class indices. Numbered data shares the model's numbering."""
        # One place more, for a function's answer that is none of its classes.
        table = np.full(self.classes.count + 1, OTHER_CLASS)
        known = np.arange(self.classes.count) if numbered else self.outputs
        table[known] = np.arange(len(known))
        return np.where(predictions < 0, predictions, table[predictions])


@dataclass(frozen=True)
class Untrained:
    """A model that the study has to train or fit first."""

    source: NamedNetwork | NamedPipeline
    start: str
    """A hash of what training starts from."""


@dataclass(frozen=True)
class Inspector:
    classes: Classes
    sample: Tensor
    """One of the study's images, on the CPU."""
    can_train: bool

    def inspect(
        self, name: str, source: Source, attacks: Iterable[Recipe] | None = None
    ) -> StudyModel | Untrained:
        """`attacks` are given for a surrogate, which must offer the sites that they tap."""
        if isinstance(source, NamedPipeline):
            self._require_network(name, attacks)
            return self.untrained(name, source)
        if isinstance(source, NamedNetwork) and (
            source.name in SMALL_CNNS
            or source.settings.ask_for_training
            or (self.can_train and not source.pretrained)
        ):
            return self.untrained(name, source, attacks)

        model = load(source)
        identity = self._identify(model, source)
        with blaming_the_model(), files_read() as files:
            classes = self._classes_of(model)
        trainable = self.can_train and isinstance(source, NamedNetwork)
        outputs = match_classes(self.classes, classes, can_train=trainable, model_name=name)
        if outputs is None:
            assert isinstance(source, NamedNetwork)
            return self.untrained(name, source, attacks)
        if not isinstance(model, nn.Module):
            self._require_network(name, attacks)
        self._find_sites(model, attacks)
        own_size = model.input_size if isinstance(model, Network | FittedPipeline) else None
        record = ModelRecord(
            name=name,
            kind=_kind(model),
            fingerprint=fingerprint(identity, files),
            input_size=own_size or self._size,
            training=source.card().training if isinstance(source, ModelFolder) else None,
        )
        weights = _weights(model) if isinstance(model, nn.Module) else None
        return StudyModel(record, source, classes, outputs, weights)

    @property
    def _size(self) -> tuple[int, int]:
        return self.sample.shape[2], self.sample.shape[3]

    def _identify(self, model: Any, source: Loadable) -> str:
        if isinstance(model, Network) and isinstance(source, NamedNetwork | ModelFolder):
            # Library code is not walked: its objects hold caches and paths.
            return fingerprint(_weights(model), model.input_size, str(model), model.mean, model.std)
        return fingerprint(model)

    def _classes_of(self, model: Any) -> Classes:
        """The model's own classes, found by trying it on one image."""
        if isinstance(model, nn.Module):
            known = model.classes if isinstance(model, Network) else None
            classes = known or frozen_copy(model, self.sample).classes
            assert classes is not None
        elif isinstance(model, FittedPipeline):
            return model.classes
        else:
            answers = as_function(model, self.classes, self._size).answers(to_pixels(self.sample))
            classes = self.classes if answers.ndim == 1 else Classes(answers.shape[1])
        imagenet = imagenet_classes() if self.classes.wordnet_ids else None
        return imagenet if imagenet and classes == Classes(imagenet.count) else classes

    def untrained(
        self,
        name: str,
        source: NamedNetwork | NamedPipeline,
        attacks: Iterable[Recipe] | None = None,
    ) -> Untrained:
        if not self.can_train:
            raise InputError(f"{name} has to be trained. Name its training images with --train.")
        if isinstance(source, NamedPipeline):
            source.pipeline.check(self._size)
            return Untrained(source, "")
        network = trainable_network(source, self.classes.count, self._size)
        network.classes = self.classes
        self._find_sites(network, attacks)
        return Untrained(source, _weights(network))

    def _find_sites(self, model: Any, attacks: Iterable[Recipe] | None) -> None:
        if tapping := [recipe for recipe in attacks or () if recipe.taps]:
            surrogate = Surrogate(model, self.sample, "float32")
            for recipe in tapping:
                recipe.tap_sites(surrogate)

    def _require_network(self, name: str, attacks: Iterable[Recipe] | None) -> None:
        if attacks is not None:
            raise InputError(
                f"{name} gives no gradients, so it cannot be a surrogate. Make it a --target, and "
                "craft on a network."
            )


def _kind(model: Any) -> Literal["network", "hog", "function"]:
    if isinstance(model, nn.Module):
        return "network"
    return "hog" if isinstance(model, FittedPipeline) else "function"


def _weights(model: nn.Module) -> str:
    state = model.state_dict().items()
    return fingerprint([item for item in state if isinstance(item[1], torch.Tensor)])
