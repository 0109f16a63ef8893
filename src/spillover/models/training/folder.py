"""A trained model's folder: a JSON card, plain arrays, and the hashes of its training images."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from spillover.data.classes import Classes
from spillover.models.hubs.architectures import Architecture
from spillover.models.network import Network, Size
from spillover.models.preparation.processors import Processor
from spillover.support.errors import InputError, describe
from spillover.support.storage import write_atomically

FORMAT_VERSION = 2
"""Only a folder with a processor needs this version, so the others stay at 1."""


class ModelCard(BaseModel):
    format_version: int = 1
    kind: Literal["network", "hog"]
    architecture: str
    settings: dict[str, Any] = {}
    """A HOG pipeline's settings, or a Hugging Face model's configuration."""
    input_size: Size
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    processor: Processor | None = None
    classes: Classes
    training: str
    search: list[dict[str, Any]] = []
    """A grid search's candidates, with their cross-validated accuracies."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def card_file(self) -> Path:
        return self.path / "model.json"

    @property
    def weights_file(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def images_file(self) -> Path:
        return self.path / "training-images.txt"

    @property
    def complete(self) -> bool:
        return self.card_file.is_file()

    def write(self, card: ModelCard, arrays: Mapping[str, Any], trained_on: Iterable[str]) -> None:
        write_atomically(self.weights_file, safetensors.numpy.save(dict(arrays)))
        write_atomically(self.images_file, "\n".join(trained_on))
        # Last, because its presence says that the folder is complete.
        write_atomically(self.card_file, card.model_dump_json(indent=1) + "\n")

    def card(self) -> ModelCard:
        try:
            stored = json.loads(self.card_file.read_bytes())
            if stored["format_version"] <= FORMAT_VERSION:
                return ModelCard.model_validate(stored)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged(error) from error
        raise InputError(f"{self.path} was written by a later release. Upgrade Spillover.")

    def arrays(self) -> dict[str, NDArray[Any]]:
        try:
            return safetensors.numpy.load_file(self.weights_file)
        except (OSError, safetensors.SafetensorError) as error:
            raise self._damaged(error) from error

    def trained_on(self) -> set[str]:
        try:
            return set(self.images_file.read_text().split())
        except OSError as error:
            raise self._damaged(error) from error

    def network(self) -> Network:
        card = self.card()
        if card.kind != "network":
            raise InputError(f"{self.path} holds a HOG pipeline. Name it as a model of a study.")
        plan = Architecture(card.architecture, False, card.classes.count, card.input_size)
        backbone = replace(plan, config=card.settings).build().backbone
        try:
            backbone.load_state_dict({k: torch.from_numpy(v) for k, v in self.arrays().items()})
        except RuntimeError as error:
            raise self._damaged(error) from error
        return Network(
            backbone,
            input_size=card.input_size,
            mean=card.mean,
            std=card.std,
            classes=card.classes,
            processor=card.processor,
        ).eval()

    def _damaged(self, error: Exception) -> InputError:
        return InputError(
            f"{self.path} is not a whole model folder ({describe(error)[:200]}). Name a folder "
            "that `spillover train` made. If this was one, restore it from a copy, or rename it "
            "and train again."
        )
