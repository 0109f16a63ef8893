"""Networks by name, from timm, torchvision and Hugging Face."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torchvision
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from spillover.data.classes import Classes
from spillover.models.hubs import hugging_face
from spillover.models.hubs.checkpoints import fill, head_of, named_as_in, read_weights
from spillover.models.hubs.headless import Headless, timm_has_classifier
from spillover.models.hubs.own import OWN_NETWORKS
from spillover.models.network import Network, Size
from spillover.models.preparation.framing import colours_of, output_size
from spillover.models.preparation.processors import Processor
from spillover.support.errors import InputError, describe, unknown

_IMAGENET_CLASSES = 1000
_OTHER_SPELLINGS = (
    "A model is a timm name such as resnet50.a1_in1k, torchvision:NAME, hf:OWNER/NAME, a folder "
    "from `spillover train`, file.py:name, or a target such as hog-knn."
)


@dataclass(frozen=True)
class Architecture:
    """What builds a network. `classes` asks for a new head, and `size` for another input size."""

    name: str
    pretrained: bool = True
    classes: int | None = None
    size: Size | None = None
    config: dict[str, Any] | None = None
    """A Hugging Face model's configuration, with which it is rebuilt offline."""
    crop: bool = False
    """Whether a timm or torchvision network resizes and crops as its library does."""
    single_label: bool = False
    checkpoint: str | None = None
    needs_classifier: bool = True
    """False for a timm network whose embeddings are wanted."""

    def build(self) -> Network:
        if self.checkpoint:
            return self._from_checkpoint(Path(self.checkpoint))
        family, _, name = self.name.partition(":")
        if self.name in OWN_NETWORKS:
            backbone = OWN_NETWORKS[self.name].build(self.classes or 2)
            network = Network(backbone, mean=(0.5,), std=(0.25,))
        elif family == "torchvision":
            network = self._from_torchvision(name)
        elif family == "hf":
            network = self._from_hugging_face(name)
        else:
            network = self._from_timm()
        network.input_size = self.size or network.input_size
        return network.eval()

    def _from_checkpoint(self, file: Path) -> Network:
        def blank(classes: int) -> Network:
            return replace(self, pretrained=False, classes=classes, checkpoint=None).build()

        weights, narrow = read_weights(file), blank(2).backbone
        head = head_of(narrow, blank(3).backbone)
        weights = named_as_in(narrow, weights, file, self.name)
        count = len(weights[head[0]])
        network = blank(self.classes or count)
        if self.classes:
            weights |= {key: network.backbone.state_dict()[key] for key in head}
        fill(network.backbone, weights, file, self.name)
        network.classes = imagenet_classes() if count == _IMAGENET_CLASSES else None
        return network

    def _from_timm(self) -> Network:
        # timm would also take `hf-hub:` and `local-dir:` sources, which it does not list.
        if ":" in self.name or not timm.is_model(self.name):
            names = [*OWN_NETWORKS, *timm.list_pretrained(), *timm.list_models()]
            raise unknown("model", self.name, names, _OTHER_SPELLINGS)
        try:
            config = timm.get_pretrained_cfg(self.name)
        except RuntimeError:
            tagged = timm.list_pretrained(self.name.partition(".")[0] + ".*")
            raise unknown("model", self.name, tagged) from None
        if (
            config
            and self.needs_classifier
            and not self.classes
            and not timm_has_classifier(config)
        ):
            return Headless(self.name, config.input_size[1:])
        options: dict[str, Any] = {"num_classes": self.classes}
        if self.size and config and config.fixed_input_size:
            options["img_size"] = self.size
        with downloading(self.name):
            backbone: Any = timm.create_model(self.name, pretrained=self.pretrained, **options)
        used = backbone.pretrained_cfg
        subset = infer_imagenet_subset(backbone) if backbone.num_classes else None
        return Network(
            backbone,
            input_size=tuple(used["input_size"][1:]),
            mean=used["mean"],
            std=used["std"],
            classes=imagenet_classes(subset) if subset else Classes(backbone.num_classes),
            processor=Processor.of_timm(self.name, used) if self.crop else None,
        )

    def _from_torchvision(self, name: str) -> Network:
        names = torchvision.models.list_models(torchvision.models)
        if name not in names:
            raise unknown("torchvision model", name, names)
        weights = torchvision.models.get_model_weights(name).DEFAULT
        # These two build differently with and without weights unless told otherwise.
        inception = name in ("googlenet", "inception_v3")
        options = {"transform_input": True, "aux_logits": True, "init_weights": False}
        with downloading(self.name):
            backbone = torchvision.models.get_model(
                name, weights=weights if self.pretrained else None, **(options if inception else {})
            )
        for head in ("AuxLogits", "aux1", "aux2"):
            if hasattr(backbone, head):
                setattr(backbone, head, None)
        if self.classes:
            _replace_head(backbone, self.classes)
        preparation = weights.transforms()
        return Network(
            backbone,
            input_size=(preparation.crop_size[0],) * 2,
            mean=preparation.mean,
            std=preparation.std,
            classes=imagenet_classes(),
            processor=Processor("torchvision", name) if self.crop else None,
        )

    def _from_hugging_face(self, name: str) -> Network:
        if self.config is not None:
            return Network(hugging_face.rebuilt(self.config))
        with downloading(self.name):
            checkpoint = hugging_face.ClassifierCheckpoint(name)
            if self.classes:
                backbone = checkpoint.with_head(self.pretrained, self.classes)
            else:
                backbone = checkpoint.as_published(self.pretrained, self.single_label)
            processor = checkpoint.processor()
        if backbone is None:
            return Headless(self.name, output_size(processor))
        labels = backbone.config.id2label
        classes = _labelled_classes([labels[index] for index in range(len(labels))])
        return processed(backbone, processor, classes)


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Turn a library's failure to fetch or build this model into an `InputError`."""
    try:
        yield
    except (InputError, AssertionError):
        # The latter is how an architecture refuses a size.
        raise
    except Exception as error:
        if name.startswith("hf:") and Path(name.removeprefix("hf:")).is_dir():
            raise InputError(
                f"Could not build the model {name} ({describe(error)[:300]}). Name a folder that "
                "`save_pretrained` wrote."
            ) from error
        raise InputError(
            f"Could not download or build the model {name} ({describe(error)[:300]}). Check its "
            "name and the connection, or choose another model."
        ) from error


def processed(backbone: nn.Module, processor: Processor, classes: Classes | None) -> Network:
    """The backbone behind a copy of its own image processor."""
    colours = colours_of(processor)
    return Network(
        backbone,
        input_size=output_size(processor),
        mean=colours.mean,
        std=colours.std,
        classes=classes,
        processor=processor,
    )


@cache
def imagenet_classes(subset: str = "imagenet-1k") -> Classes:
    info = ImageNetInfo(subset)
    names = tuple(info.label_descriptions(detailed=False))
    return Classes(len(names), names, tuple(info.label_names()))


def _labelled_classes(names: list[str]) -> Classes:
    background = len(names) - _IMAGENET_CLASSES
    if background in (0, 1) and names[background].startswith("tench"):
        imagenet, first = imagenet_classes(), tuple(names[:background])
        assert imagenet.names
        assert imagenet.wordnet_ids
        return Classes(len(names), first + imagenet.names, first + imagenet.wordnet_ids)
    if len(names) == 1:
        # One logit tells two classes apart.
        return Classes(2)
    return Classes(len(names), None if names[0] == "LABEL_0" else tuple(names))


def _replace_head(backbone: nn.Module, classes: int) -> None:
    layers = [item for item in backbone.named_modules() if type(item[1]) in (nn.Linear, nn.Conv2d)]
    path, old = layers[-1]
    linear = isinstance(old, nn.Linear)
    inputs = old.weight.shape[1]
    new = nn.Linear(inputs, classes) if linear else nn.Conv2d(inputs, classes, 1)
    backbone.set_submodule(path, new)
