"""`embed:NAME`: an image encoder, which answers with its nearest neighbour in a gallery."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.scanned import ScannedImages
from spillover.models.classifier import Classifier
from spillover.models.classifiers import NetworkClassifier
from spillover.models.copies.recording import NoCopy
from spillover.models.encoders.head import GALLERY_SCALE, CosineHead, GalleryHead, with_head
from spillover.models.encoders.own import Called
from spillover.models.hubs.architectures import Architecture
from spillover.models.network import Network, Size, size_of
from spillover.models.runtime.devices import choose_device
from spillover.sources.encoders import vectors
from spillover.sources.encoders.encoders import Encoder, HubEncoder, OwnEncoder, TimmEncoder
from spillover.sources.encoders.gallery import (
    check_gallery,
    clean_images,
    embedded,
    training_images,
)
from spillover.sources.interface import Material, Model, Source
from spillover.sources.module import LibraryModel
from spillover.support.errors import InputError, blaming_the_model, unknown
from spillover.support.randomness import private_global_state
from spillover.support.specs import Side, configure, split_settings
from spillover.support.storage import digest, key_of
from spillover.support.user_code.plugins import Plugin

Indices = NDArray[np.int64]

_PREFIX = "embed:"
_SPELLINGS = (
    "An encoder is OWNER/NAME on Hugging Face, a folder from `save_pretrained`, a timm name or "
    "file.py:name."
)


@dataclass(frozen=True)
class GallerySettings:
    match: Literal["class", "original"] | None = None
    """By default, `class` if there are training images."""
    gallery: Annotated[int, Field(ge=2)] | None = None
    """The most images in it, beside any originals of those that are scored."""


@dataclass(frozen=True)
class _OwnSettings(GallerySettings):
    size: Side | None = None


@dataclass(frozen=True)
class _TimmSettings(_OwnSettings):
    pretrained: bool = True
    crop: bool | None = None
    checkpoint: str | None = None


@dataclass(frozen=True)
class EmbedSource(Source):
    name: str
    encoder: Encoder
    settings: GallerySettings
    searched: ImageSet | None = field(default=None, repr=False)
    """Where it looks for originals, if not in the study's data."""
    by_image: bool = False

    is_single_label = needs_data = True

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        if not spec.strip().lower().startswith(_PREFIX):
            return None
        name, given = split_settings(spec.strip()[len(_PREFIX) :])
        return cls(_PREFIX + name, *_encoder_named(name, given, spec))

    def _open(self) -> Model:
        raise InputError(
            f"{self.name} needs a gallery from a study's images. Name it as a model of "
            "`spillover run`."
        )

    def as_given(self) -> Any:
        return self.encoder.load()

    def input_size(self) -> Size | None:
        return self.encoder.input_size()

    def as_deployed(self) -> Source:
        return replace(self, encoder=self.encoder.as_deployed())

    @property
    def runs_users_code(self) -> bool:
        return self.encoder.runs_users_code

    def without_training_images(self) -> Source:
        match = self.settings.match or "original"
        return replace(self, settings=replace(self.settings, match=match))

    def finds_originals(self, *, has_train: bool) -> bool:
        return self.settings.match == "original" or not (self.settings.match or has_train)

    def searching(self, images: ImageSet) -> Source:
        return replace(self, searched=images)

    def attacked_by_image(self) -> Source:
        return replace(self, by_image=True)

    @private_global_state()
    def for_data(self, classes: Classes, sample: Tensor, material: Material) -> Source:
        if material.scored is None:
            return self
        if self.searched:
            material = replace(material, data=self.searched.resized(size_of(sample)))
        gallery, originals = self._gallery(classes, material)
        check_gallery(self.name, gallery, material.scored)
        network, label = self.encoder.load(), f"Embedding {len(gallery):,} images for {self.name}"
        with blaming_the_model(), material.progress.bar(label, len(gallery)) as advance:
            identity = self.encoder.identity(network)
            encoder = NetworkClassifier(network, sample.to(choose_device(material.device)))
            files = embedded(encoder, identity, gallery, advance)
        labels = gallery.set.labels
        key = key_of(identity, gallery.digests, digest(labels), classes.count, bool(originals))
        if by_image := self.by_image and bool(originals):
            key = key_of(key, "by image")
        return _WithGallery(self.encoder, key, files, classes, labels, originals, by_image)

    def _gallery(
        self, classes: Classes, material: Material
    ) -> tuple[ScannedImages, "_Originals | None"]:
        if self.finds_originals(has_train=material.train is not None):
            assert material.scored is not None
            gallery = clean_images(classes, material, self.settings.gallery)
            return gallery, _Originals.among(gallery, material.scored.set.ids)
        if material.train is None:
            raise InputError(
                f"With match=class, {self.name} needs a gallery. Name it with --train."
            )
        return training_images(material.train, self.settings.gallery), None


def _encoder_named(
    name: str, given: Mapping[str, str], spec: str
) -> tuple[Encoder, GallerySettings]:
    if plugin := Plugin.parse(name):
        own = configure(_OwnSettings(), given, spec)
        return OwnEncoder(plugin, (own.size,) * 2 if own.size else None), own
    if ":" not in name and timm.is_model(name):
        timms = configure(_TimmSettings(), given, spec)
        size = (timms.size,) * 2 if timms.size else None
        file = timms.checkpoint and str(Path(timms.checkpoint).expanduser().absolute())
        architecture = Architecture(name, timms.pretrained, size=size, checkpoint=file)
        return TimmEncoder(architecture, timms.crop), timms
    path = Path(name.removeprefix("hf:")).expanduser()
    if path.is_file():
        raise InputError(f"{name} cannot be opened as an encoder by itself. {_SPELLINGS}")
    if "/" not in name and not (path / "config.json").is_file():
        raise unknown("encoder", name, timm.list_pretrained(), _SPELLINGS)
    return HubEncoder.named(name), configure(GallerySettings(), given, spec)


@dataclass(frozen=True)
class _Originals:
    rows: dict[str, int]
    """Each scored image's place in the gallery, by its id."""
    contents: Indices
    """A number for each image in the gallery, which exact copies share."""

    @classmethod
    def among(cls, gallery: ScannedImages, ids: Sequence[str]) -> Self:
        rows = {image_id: row for row, image_id in enumerate(gallery.set.ids)}
        contents = np.unique(gallery.digests, return_inverse=True)[1]
        return cls({image_id: rows[image_id] for image_id in ids}, contents)


@dataclass(frozen=True, eq=False)
class _WithGallery(Source):
    encoder: Encoder
    key: str
    files: list[Path] = field(repr=False)
    classes: Classes = field(repr=False)
    labels: Indices = field(repr=False)
    originals: _Originals | None = field(repr=False)
    by_image: bool

    is_single_label = True

    def _open(self) -> Model:
        encoder, gallery = self.encoder.load(), vectors.read(self.files)
        if self.originals and self.by_image:
            return _ImageFinder(encoder, gallery, self.originals.contents, self.classes)
        kind = _OriginalFinder if self.originals else _ClassFinder
        return kind(encoder, gallery, torch.tensor(self.labels), self.classes)

    def identity(self, model: Model) -> str:
        return self.key

    def facts(self) -> dict[str, Any]:
        kind = "originals" if self.originals else "classes"
        return {"gallery": kind, "gallery_size": len(self.labels)}

    @property
    def runs_users_code(self) -> bool:
        return self.encoder.runs_users_code

    def labels_to_attack(self, outputs: Indices, ids: Sequence[str]) -> Indices:
        if not (self.originals and self.by_image):
            return outputs
        return self.originals.contents[[self.originals.rows[image_id] for image_id in ids]]

    def as_classes(self, answers: Indices, ids: Sequence[str]) -> Indices:
        """Any image but the original is wrong, even one of its class: that is "another class"."""
        if not self.originals:
            return answers
        own = np.array([self.originals.rows[image_id] for image_id in ids])
        found, contents, labels = answers.clip(min=0), self.originals.contents, self.labels
        wrong = np.where(labels[found] == labels[own], self.classes.count, labels[found])
        named = np.where(contents[found] == contents[own], labels[own], wrong)
        return np.where(answers < 0, answers, named)


class _ClassFinder(LibraryModel):
    def __init__(self, encoder: Network, gallery: Tensor, labels: Tensor, classes: Classes) -> None:
        head = GalleryHead(gallery, labels, classes.count, GALLERY_SCALE)
        super().__init__(with_head(encoder, head, classes))
        self._encoder, self._gallery = encoder, gallery
        self._why_no_gradients = ""
        if any(isinstance(module, Called) for module in encoder.modules()):
            self.holds_weights, self._why_no_gradients = False, "its encoder is a function"
        elif len(labels.unique()) < 2:
            self._why_no_gradients = "all the images in its gallery are of one class"

    def encoder(self) -> nn.Module:
        return self._encoder

    def network(self) -> Any:
        return None if self._why_no_gradients else self.module

    def differentiable(self, data: Classes, sample: Tensor, *, deployed: bool = False) -> nn.Module:
        if self._why_no_gradients:
            raise NoCopy(self._why_no_gradients)
        return self.module


class _OriginalFinder(_ClassFinder):
    """It answers with an image of the gallery. Attacks still get a score for each class."""

    def classifier(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier:
        head, images = CosineHead(self._gallery, GALLERY_SCALE), Classes(len(self._gallery))
        return NetworkClassifier(with_head(self._encoder, head, images), sample, chunk)

    def scorer(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier:
        return super().classifier(data, sample, chunk)


class _ImageFinder(_OriginalFinder):
    """Attacks get a score for each distinct image, so any other will do, even one of the class."""

    def __init__(
        self, encoder: Network, gallery: Tensor, contents: Indices, classes: Classes
    ) -> None:
        super().__init__(encoder, gallery, torch.tensor(contents), Classes(int(contents.max()) + 1))
        self._classes = classes

    def classes(self, data: Classes, sample: Tensor) -> Classes:
        return self._classes
