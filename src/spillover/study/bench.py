"""What a process needs to run units of work: the device, and the models in use."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from spillover.attacks.parts import Pool
from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.models.allocator import give_back_freed_memory
from spillover.models.classifier import Classifier, to_images
from spillover.models.devices import Precision, choose_device
from spillover.models.surrogate import Surrogate
from spillover.randomness import private_global_state
from spillover.study.folder import RunFolder
from spillover.study.ledger import Ledger
from spillover.study.models import StudyModel
from spillover.study.sources import as_classifier, as_network

Held = TypeVar("Held")
_held: dict[Any, Any] = {}


def release_models() -> None:
    if _held:
        _held.clear()
        gc.collect()


def _hold(key: Any, make: Callable[[], Held]) -> Held:
    """Keep only the latest model, so that memory does not grow with the number of models."""
    if key not in _held:
        release_models()
        # A random model's draws must not depend on which unit happens to prepare it.
        with private_global_state():
            _held[key] = make()
        give_back_freed_memory()
    return _held[key]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Bench:
    run: str
    """Tells runs apart on a worker that outlives them."""
    folder: RunFolder
    classes: Classes
    sample: Tensor
    """The image on which accelerated copies are checked: the same one for every unit."""
    device_name: str | None
    precision: Precision
    chunk: int | None

    @property
    def device(self) -> torch.device:
        return choose_device(self.device_name)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.folder.path)

    def surrogate(self, model: StudyModel) -> Surrogate:
        def make() -> Surrogate:
            network = as_network(model.load())
            assert network is not None
            return Surrogate(network, self.sample.to(self.device), self.precision, self.chunk)

        return _hold((self.run, "surrogate", model.name), make)

    def scorer(self, model: StudyModel) -> Classifier:
        """The model as query attacks see it. A HOG pipeline's scores come from its twin."""

        def make() -> Classifier:
            loaded, sample = model.load(), self.sample.to(self.device)
            return as_classifier(as_network(loaded) or loaded, self.classes, sample, self.chunk)

        return _hold((self.run, "scorer", model.name), make)

    def classifiers(self, loaded: tuple[str, ...], *models: StudyModel) -> list[Classifier]:
        """`loaded` names all the models that stay in memory together, these among them."""
        held: dict[str, Classifier] = _hold((self.run, "classifiers", loaded), dict)
        for model in (model for model in models if model.name not in held):
            sample = self.sample.to(self.device)
            with private_global_state():
                held[model.name] = as_classifier(model.load(), self.classes, sample, self.chunk)
            give_back_freed_memory()
        return [held[model.name] for model in models]

    def pool(self, images: ImageSet, model: StudyModel) -> Pool:
        labels = torch.from_numpy(model.outputs[images.labels])
        return Pool(to_images(images.read()).contiguous().to(self.device), labels.to(self.device))
