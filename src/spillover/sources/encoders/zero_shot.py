"""`zero-shot:NAME`: CLIP or SigLIP, which answers with the class whose prompt is nearest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from spillover.data.classes import Classes
from spillover.models.encoders.head import CosineHead, with_head
from spillover.models.encoders.hugging_face import TextAndImageCheckpoint
from spillover.models.hubs.architectures import downloading
from spillover.models.network import Size
from spillover.models.runtime.devices import choose_device
from spillover.sources.encoders import vectors
from spillover.sources.encoders.encoders import HubEncoder
from spillover.sources.encoders.prompts import classes_to_prompt, listed_classes, words_for
from spillover.sources.interface import Material, Model, Source
from spillover.sources.module import LibraryModel
from spillover.support.errors import InputError, blaming_the_model
from spillover.support.randomness import private_global_state
from spillover.support.specs import configure, split_settings
from spillover.support.storage import key_of
from spillover.support.user_code.fingerprint import fingerprint

_PREFIX = "zero-shot:"


@dataclass(frozen=True)
class ZeroShotSettings:
    template: str = "This is a photo of {}."
    """The default is that of the library's pipeline."""
    classes: str | None = None
    """`imagenet`, or a file with a name on each line, in place of the data's."""


@dataclass(frozen=True)
class ZeroShotSource(Source):
    encoder: HubEncoder
    template: str
    classes: Classes | None = field(repr=False)

    is_single_label = needs_data = True

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        if not (rest := spec.strip()).lower().startswith(_PREFIX):
            return None
        name, given = split_settings(rest[len(_PREFIX) :])
        # `configure` would take prose with a comma for a list of values.
        template = given.pop("template", ZeroShotSettings.template)
        if "{}" not in template:
            raise InputError(
                f"In {spec!r}, the template needs {{}} where the class's name goes, as in "
                "'template=a photo of a {}'."
            )
        listing = configure(ZeroShotSettings(), given, spec).classes
        return cls(HubEncoder.named(name), template, listed_classes(listing) if listing else None)

    def _open(self) -> Model:
        raise InputError(
            f"{_PREFIX}{self.encoder.name} takes its classes from a study's data. Name it as a "
            "model of `spillover run`."
        )

    def as_given(self) -> Any:
        return self.for_data(Classes(0), torch.empty(0), Material()).as_given()

    def input_size(self) -> Size | None:
        return self.encoder.input_size()

    @private_global_state()
    def for_data(self, classes: Classes, sample: Tensor, material: Material) -> Source:
        name = _PREFIX + self.encoder.name
        own = self.classes or classes_to_prompt(classes, name)
        prompts = [self.template.replace("{}", words) for words in words_for(own)]
        with downloading(f"hf:{self.encoder.name}"):
            checkpoint = TextAndImageCheckpoint(self.encoder.name)
            tokens = checkpoint.tokens(prompts)
        _refuse_twins(name, prompts, tokens["input_ids"])
        model = checkpoint.model
        key = fingerprint(list(model.state_dict().values()), model.config.to_json_string(), tokens)
        if vectors.stored(file := vectors.file_for("prompts", key)) is None:
            parts, label = [], f"Embedding {len(prompts):,} prompts for {name}"
            with material.progress.bar(label, len(prompts)) as advance, blaming_the_model():
                for part in checkpoint.text_vectors(tokens, choose_device(material.device)):
                    parts.append(part)
                    advance(len(part))
            vectors.save(file, torch.cat(parts))
        return _Prompted(self, own, key, file, checkpoint.scale, checkpoint.bias)


@dataclass(frozen=True)
class _Prompted(Source):
    named: ZeroShotSource
    classes: Classes = field(repr=False)
    key: str
    file: Path
    scale: float
    bias: float

    is_single_label = True

    def _open(self) -> Model:
        head = CosineHead(vectors.read([self.file]), self.scale, self.bias)
        return LibraryModel(with_head(self.named.encoder.load(), head, self.classes))

    def identity(self, model: Model) -> str:
        return key_of(model.fingerprint(), self.key)

    def facts(self) -> dict[str, Any]:
        return {"template": self.named.template, "prompts": self.classes.count}


def _refuse_twins(name: str, prompts: Sequence[str], tokens: Tensor) -> None:
    """The second of two equal prompts could never win."""
    seen: dict[tuple[int, ...], int] = {}
    for place, row in enumerate(tokens.tolist()):
        if (first := seen.setdefault(tuple(row), place)) != place:
            raise InputError(
                f"{name} reads the prompts {prompts[first]!r} and {prompts[place]!r} as the same "
                "text. Shorten the template, or give other names in a file, as classes=names.txt."
            )
