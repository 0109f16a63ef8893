"""Where an image encoder comes from: Hugging Face, timm or the user's file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from spillover.models.encoders.hugging_face import EncoderCheckpoint
from spillover.models.encoders.own import own_encoder
from spillover.models.encoders.timms import timm_encoder
from spillover.models.hubs.architectures import Architecture, downloading
from spillover.models.hubs.hugging_face import Checkpoint
from spillover.models.network import Network, Size
from spillover.models.preparation.framing import output_size
from spillover.sources.module import LibraryModel
from spillover.support.errors import InputError, describe
from spillover.support.randomness import private_global_state
from spillover.support.user_code.fingerprint import fingerprint
from spillover.support.user_code.plugins import Plugin


class Encoder(ABC):
    """Small enough to send to a worker."""

    runs_users_code: ClassVar[bool] = False

    @abstractmethod
    def load(self) -> Network:
        """A network whose outputs are N×D embeddings."""

    def input_size(self) -> Size | None:
        return self.load().input_size

    def identity(self, loaded: Network) -> str:
        return LibraryModel(loaded).fingerprint()

    def as_deployed(self) -> "Encoder":
        return self


@dataclass(frozen=True)
class HubEncoder(Encoder):
    name: str
    """On the Hugging Face Hub, or a folder that `save_pretrained` wrote."""

    @classmethod
    def named(cls, name: str) -> Self:
        if not (name := name.strip().removeprefix("hf:")):
            raise InputError("Name the encoder, as in zero-shot:google/siglip-base-patch16-224.")
        return cls(str(Path(name).expanduser()) if name.startswith("~") else name)

    @private_global_state()
    def load(self) -> Network:
        with downloading(f"hf:{self.name}"):
            return EncoderCheckpoint(self.name).image_encoder()

    def input_size(self) -> Size | None:
        with downloading(f"hf:{self.name}"):
            return output_size(Checkpoint(self.name).processor())


@dataclass(frozen=True)
class TimmEncoder(Encoder):
    architecture: Architecture
    crop: bool | None

    def load(self) -> Network:
        try:
            with private_global_state(0):
                return timm_encoder(replace(self.architecture, crop=bool(self.crop)))
        except AssertionError as error:
            raise InputError(
                f"{self.architecture.name} cannot be built with these settings ({describe(error)})."
            ) from error

    def as_deployed(self) -> Encoder:
        return replace(self, crop=self.crop is not False)


@dataclass(frozen=True)
class OwnEncoder(Encoder):
    plugin: Plugin
    size: Size | None

    runs_users_code = True

    def load(self) -> Network:
        network = own_encoder(self.plugin.load())
        network.input_size = self.size
        return network

    def identity(self, loaded: Network) -> str:
        return fingerprint(loaded.backbone.model, self.size, skip_unreadable=True)
