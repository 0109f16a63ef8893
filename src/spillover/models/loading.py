"""From a model's spec to the model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from spillover.errors import InputError
from spillover.models.ensemble import Ensemble
from spillover.models.files import ModelFile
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


@dataclass(frozen=True)
class NetworkSettings:
    """What may follow a named network's colon. Unset values are chosen for the network."""

    size: Side | None = None
    pretrained: bool = True
    seed: Seed = 0
    epochs: Positive | None = None
    lr: Positive | None = None
    batch: Annotated[Count, Field(ge=2)] | None = None
    flip: bool | None = None
    noise: Probability | None = None
    """Training adds uniform noise of up to this size, with pixels in [0, 1]."""


@dataclass(frozen=True)
class NamedNetwork:
    name: str
    settings: NetworkSettings

    @classmethod
    def parse(cls, spec: str) -> Self:
        name, settings = split_settings(spec)
        return cls(name, configure(NetworkSettings(), settings, spec))

    @property
    def pretrained(self) -> bool:
        return self.settings.pretrained and self.name not in SMALL_CNNS

    @property
    def needs_training(self) -> bool:
        """Whether it has no published weights, or was given a setting of training."""
        own = self.settings
        given = own.epochs, own.lr, own.batch, own.flip, own.noise
        return self.name in SMALL_CNNS or any(value is not None for value in given)

    def load(self) -> Network:
        size = (self.settings.size,) * 2 if self.settings.size else None
        with private_global_state(self.settings.seed):
            return Architecture(self.name, self.pretrained, size=size).build()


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
    if source is None and (is_path or ModelFolder(path).complete):
        source = ModelFolder(path)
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
    return source.load()
