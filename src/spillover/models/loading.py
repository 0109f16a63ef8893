"""From a model's spec to the model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import timm
from pydantic import Field

from spillover.errors import InputError, describe
from spillover.models.ensemble import Ensemble
from spillover.models.files import ModelFile
from spillover.models.foreign import why_not_a_model
from spillover.models.headless import Headless
from spillover.models.hubs import Architecture
from spillover.models.network import Network
from spillover.models.small_cnn import SMALL_CNNS
from spillover.models.stored import ModelFolder
from spillover.plugins import Plugin
from spillover.randomness import private_global_state
from spillover.specs import (
    Count,
    Positive,
    Probability,
    Seed,
    Side,
    configure,
    split_members,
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
        return model

    @property
    def _may_crop(self) -> bool:
        return self.name not in SMALL_CNNS and not self.name.startswith("hf:")

    def as_deployed(self) -> Self:
        """With its library's own crop, unless the spec says otherwise."""
        if self._may_crop and self.settings.crop is None:
            return replace(self, settings=replace(self.settings, crop=True))
        return self

    @property
    def pretrained(self) -> bool:
        return self.settings.pretrained and self.name not in SMALL_CNNS

    @property
    def needs_training(self) -> bool:
        """Whether it has no published weights, or was given a setting of training."""
        own = self.settings
        given = own.epochs, own.lr, own.batch, own.flip, own.noise
        return self.name in SMALL_CNNS or any(value is not None for value in given)

    def architecture(self, classes: int | None = None) -> Architecture:
        size = (self.settings.size,) * 2 if self.settings.size else None
        return Architecture(
            self.name, self.pretrained, classes, size, crop=bool(self.settings.crop)
        )

    def load(self) -> Network:
        try:
            with private_global_state(self.settings.seed):
                return self.architecture().build()
        except AssertionError as error:
            raise InputError(
                f"{self.name} cannot be built with these settings ({describe(error)})."
            ) from error


def parse_model(
    spec: str, *, trust_pickle: bool = False
) -> NamedNetwork | ModelFolder | ModelFile | Plugin:
    name, settings = split_settings(spec)
    path = Path(name).expanduser().absolute()
    source: ModelFolder | Plugin | None = Plugin.parse(name)
    on_hub = name.startswith("hf:")
    is_path = ("/" in name or "\\" in name) and not on_hub
    if not (source or on_hub) and (file := ModelFile.parse(spec, trust_pickle=trust_pickle)):
        return file
    if source is None and ModelFolder(path).complete:
        source = ModelFolder(path)
    is_name = on_hub or name in SMALL_CNNS or timm.is_model(name)
    if source is None and (is_path or (path.exists() and not is_name)):
        raise InputError(why_not_a_model(name, path))
    if source is None:
        return NamedNetwork.parse(spec)
    if settings:
        raise InputError(f"{name} takes no settings. Remove them from {spec!r}.")
    return source


def names_a_pipeline(spec: str) -> bool:
    """Whether it is meant as a `hog-*` model, and not as a path that begins in the same way."""
    return spec.lower().startswith("hog") and not Path(spec.partition(":")[0]).exists()


def load_model(spec: str | Path) -> Any:
    """Load a model by name, as a torch module that takes N×3×H×W images in [0, 1].

    `spec` is a timm name, `torchvision:NAME`, `hf:OWNER/NAME`, a folder from `spillover train`, or
    `file.py:name`, which gives that object as it is; `a+b` is an ensemble. A named model resizes
    and normalises images itself.

        >>> model = load_model("resnet50.a1_in1k")
    """
    if len(members := split_members(str(spec))) > 1:
        return Ensemble([load_model(member) for member in members])
    if names_a_pipeline(str(spec)):
        raise InputError(f"{spec} has to be fitted: name it as a target of a study with `train`.")
    source = parse_model(str(spec))
    if isinstance(source, ModelFile):
        raise InputError(f"{spec} is not a torch module. Name it as a target of a study.")
    if isinstance(source, ModelFolder):
        with private_global_state():
            return source.network()
    if isinstance(source, NamedNetwork) and source.needs_training:
        raise InputError(f"{spec} needs training. Use `spillover train`, then load its folder.")
    if isinstance(model := source.load(), Headless):
        raise model.refusal()
    return model
