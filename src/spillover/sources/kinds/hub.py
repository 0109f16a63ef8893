"""A network by its name: timm's, torchvision's, Hugging Face's or one of the small ones."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import timm
from numpy.typing import NDArray

from spillover.data.classes import Classes
from spillover.data.scanned import ScannedImages
from spillover.models.hubs.named import NamedNetwork
from spillover.models.hubs.own import OWN_NETWORKS
from spillover.models.network import Size
from spillover.models.runtime.devices import Precision, choose_device
from spillover.models.training.folder import ModelCard
from spillover.models.training.loop import train_network, trainable_network
from spillover.sources.interface import Model, Source, Trainer
from spillover.sources.module import LibraryModel
from spillover.support.errors import InputError, blaming_the_model
from spillover.support.progress import Advance
from spillover.support.specs import split_settings
from spillover.support.user_code.fingerprint import fingerprint


@dataclass(frozen=True)
class HubSource(Source, Trainer):
    name: str
    network: NamedNetwork

    is_single_label = True

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        """Any name that is not a path. Loading it tells whether a hub has it."""
        name, _ = split_settings(spec)
        if (Path(name).expanduser() / "config.json").is_file() and not timm.is_model(name):
            # A folder that `save_pretrained` wrote.
            spec = f"hf:{Path(name).expanduser()}{spec.strip().removeprefix(name)}"
            name = split_settings(spec)[0]
        is_known = name in OWN_NETWORKS or timm.is_model(name)
        is_path = "/" in name or "\\" in name or (Path(name).expanduser().exists() and not is_known)
        if is_path and not name.startswith("hf:"):
            return None
        return cls(name, NamedNetwork.parse(spec))

    def _open(self) -> Model:
        return LibraryModel(self.network.load())

    def as_given(self) -> Any:
        if self.needs_training:
            raise InputError(
                f"{self.name} needs training. Use `spillover train`, then load its folder."
            )
        if refusal := (model := self.load()).refusal:
            raise refusal
        return model.network()

    def as_deployed(self) -> Source:
        return HubSource(self.name, self.network.as_deployed())

    @property
    def trainer(self) -> Trainer:
        return self

    @property
    def needs_training(self) -> bool:
        return self.network.needs_training

    @property
    def pretrained(self) -> bool:
        return self.network.pretrained

    def start(self, classes: Classes, size: Size, images: int) -> tuple[str, Model]:
        model = LibraryModel(trainable_network(self.network, classes.count, size))
        model.module.classes = classes
        return fingerprint(model.weights(), model.preparation()), model

    def fit(
        self,
        images: ScannedImages,
        device: str | None,
        precision: Precision,
        checkpoint: Path,
        advance: Advance,
    ) -> tuple[ModelCard, dict[str, NDArray[Any]]]:
        where = choose_device(device)
        with blaming_the_model(sparing=OSError):
            return train_network(self.network, images.set, where, precision, checkpoint, advance)
