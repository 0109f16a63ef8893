"""What a process needs to run units of work: the device, and the models in use."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spillover.attacks.parts import Pool
from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.models.classifier import Classifier, to_images
from spillover.models.network import size_of
from spillover.models.runtime.allocator import give_back_freed_memory
from spillover.models.runtime.devices import Precision, choose_device
from spillover.models.surrogate import Surrogate
from spillover.sources.interface import Model
from spillover.sources.matched import MatchedModel
from spillover.study.store.folder import RunFolder
from spillover.study.store.ledger import Ledger
from spillover.support.randomness import private_global_state
from spillover.support.tensors import images_at_once

Held = TypeVar("Held")
Positions = NDArray[np.int64]

_SHARD_PIXELS = {"cpu": 3_200_000, "gpu": 12_800_000}
_LARGEST_SHARD = {"cpu": 256, "gpu": 2048}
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
class Workspace:
    run: str
    """Tells runs apart on a worker that outlives them."""
    folder: RunFolder
    classes: Classes
    sample: Tensor
    """The image on which accelerated copies are checked: the same one for every unit."""
    device_name: str | None
    precision: Precision
    chunk: int | None
    shard: int | None

    @property
    def device(self) -> torch.device:
        return choose_device(self.device_name)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.folder.path)

    def surrogate(self, model: MatchedModel) -> Surrogate:
        def make(loaded: Model) -> Surrogate:
            network = loaded.differentiable(self.classes, self.sample, deployed=model.deployed)
            return Surrogate(network, self.sample.to(self.device), self.precision, self.chunk)

        return self._attacked(model, "surrogate", make)

    def scorer(self, model: MatchedModel, beside: MatchedModel | None = None) -> Classifier:
        """The model as attacks ask it. It stays loaded together with the surrogate `beside`."""

        def make(loaded: Model) -> Classifier:
            return loaded.scorer(self.classes, self.sample.to(self.device), self.chunk)

        return self._attacked(model, "scorer", make, beside)

    def _attacked(
        self,
        model: MatchedModel,
        role: str,
        make: Callable[[Model], Held],
        beside: MatchedModel | None = None,
    ) -> Held:
        held: dict[Any, Held] = _hold((self.run, "attacked", (beside or model).name), dict)
        if (key := (model.name, role)) not in held:
            with private_global_state():
                held[key] = make(model.load())
            give_back_freed_memory()
        return held[key]

    def classifiers(self, loaded: tuple[str, ...], *models: MatchedModel) -> list[Classifier]:
        """`loaded` names all the models that stay in memory together, these among them."""
        held: dict[str, Classifier] = _hold((self.run, "classifiers", loaded), dict)
        for model in (model for model in models if model.name not in held):
            sample = self.sample.to(self.device)
            with private_global_state():
                held[model.name] = model.load().classifier(self.classes, sample, self.chunk)
            give_back_freed_memory()
        return [held[model.name] for model in models]

    def hold(self, name: str, make: Callable[[], Held]) -> Held:
        """Anything else that should stay loaded until another model is needed."""
        return _hold((self.run, "other", name), make)

    def shards(self, done: Sequence[bool], start: int = 0) -> Iterator[Positions]:
        """The images from `start` still to do, between boundaries that no interruption moves."""
        kind = "cpu" if self.device.type == "cpu" else "gpu"
        usual = images_at_once(_SHARD_PIXELS[kind], size_of(self.sample), _LARGEST_SHARD[kind])
        size, left = self.shard or usual, start + np.flatnonzero(~np.array(done[start:], bool))
        return filter(len, np.split(left, left.searchsorted(range(size, len(done), size))))

    def pool(self, images: ImageSet, model: MatchedModel) -> Pool:
        labels = torch.from_numpy(model.outputs[images.labels])
        return Pool(to_images(images.read()).contiguous().to(self.device), labels.to(self.device))
