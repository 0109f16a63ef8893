"""A network's name, with the settings that may follow it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from spillover.models.hubs.architectures import Architecture
from spillover.models.hubs.own import OWN_NETWORKS
from spillover.models.network import Network
from spillover.models.optimisers import ADAMW, Method
from spillover.support.errors import InputError, describe
from spillover.support.randomness import private_global_state
from spillover.support.specs import (
    Count,
    Positive,
    Probability,
    Seed,
    Side,
    configure,
    split_settings,
)

_MOST_EPOCHS = 10_000
_LARGEST_BATCH = 65_536


@dataclass(frozen=True)
class NetworkSettings:
    """What may follow a named network's colon. Unset values are chosen for the network."""

    size: Side | None = None
    pretrained: bool = True
    seed: Seed = 0
    epochs: Annotated[Positive, Field(le=_MOST_EPOCHS)] | None = None
    lr: Positive | None = None
    batch: Annotated[Count, Field(ge=2, le=_LARGEST_BATCH)] | None = None
    flip: bool | None = None
    noise: Probability | None = None
    """Training adds uniform noise of up to this size, with pixels in [0, 1]."""
    crop: bool | None = None
    """Whether a timm or torchvision network resizes and crops as its library does."""
    single_label: bool = False
    """Whether the top score is the answer, though a Hugging Face model is marked as multi-label."""
    checkpoint: str | None = None
    """A file of weights, in place of the published ones."""
    adversarial: Annotated[Positive, Field(le=0.5)] | None = None
    """Training attacks its images within this L∞ budget."""
    attack_steps: Annotated[Count, Field(le=100)] | None = None


@dataclass(frozen=True)
class NamedNetwork:
    name: str
    settings: NetworkSettings

    @classmethod
    def parse(cls, spec: str) -> Self:
        name, settings = split_settings(spec)
        model = cls(name, configure(NetworkSettings(), settings, spec))
        if model.settings.crop is not None and not model._may_crop:
            raise InputError(
                f"In {spec!r}, crop is only for timm and torchvision names. Leave it out: an hf: "
                "model always sees what its own processor gives it."
            )
        if model.settings.attack_steps and not model.settings.adversarial:
            raise InputError(f"In {spec!r}, attack_steps needs a budget. Add adversarial=4/255.")
        if file := model.settings.checkpoint:
            if name.startswith("hf:"):
                raise InputError(f"In {spec!r}, checkpoint is not for hf: models. Name a folder.")
            whole = str(Path(file).expanduser().absolute())
            return replace(model, settings=replace(model.settings, checkpoint=whole))
        return model

    @property
    def _may_crop(self) -> bool:
        return self.name not in OWN_NETWORKS and not self.name.startswith("hf:")

    def as_deployed(self) -> Self:
        """With its library's own crop, unless the spec says otherwise."""
        if self._may_crop and self.settings.crop is None:
            return replace(self, settings=replace(self.settings, crop=True))
        return self

    @property
    def pretrained(self) -> bool:
        return bool(self.settings.checkpoint) or (
            self.settings.pretrained and self.name not in OWN_NETWORKS
        )

    @property
    def needs_training(self) -> bool:
        """Whether it has no published weights, or was given a setting of training."""
        own = self.settings
        given = own.epochs, own.lr, own.batch, own.flip, own.noise, own.adversarial
        return (self.name in OWN_NETWORKS and not own.checkpoint) or any(
            value is not None for value in given
        )

    @property
    def method(self) -> Method:
        return OWN_NETWORKS[self.name].method if self.name in OWN_NETWORKS else ADAMW

    def architecture(self, classes: int | None = None) -> Architecture:
        size = (self.settings.size,) * 2 if self.settings.size else None
        crop, single = bool(self.settings.crop), self.settings.single_label
        return Architecture(
            self.name, self.pretrained, classes, size, None, crop, single, self.settings.checkpoint
        )

    def load(self) -> Network:
        try:
            with private_global_state(self.settings.seed):
                return self.architecture().build()
        except AssertionError as error:
            raise InputError(
                f"{self.name} cannot be built with these settings ({describe(error)})."
            ) from error
