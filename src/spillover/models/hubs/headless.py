"""Checkpoints that hold no classifier, and so can only be fine-tuned."""

import re
from typing import Any

from timm.data import infer_imagenet_subset
from torch import Tensor, nn

from spillover.models.network import Network, Size
from spillover.support.errors import InputError

# timm's classifiers without a list of classes have over 19,000, and its widest projection 1,280.
_WIDEST_PROJECTION = 4096


class Headless(Network):
    """Stands in for such a checkpoint. It has an input size, and refuses to answer."""

    def __init__(self, name: str, input_size: Size | None = None) -> None:
        super().__init__(nn.Identity(), input_size=input_size)
        self.name = name

    def forward(self, images: Tensor, size: Size | None = None) -> Tensor:
        raise self.refusal()

    def refusal(self) -> InputError:
        return InputError(
            f"{self.name} has no classifier: its checkpoint holds no trained layer that scores "
            "classes, so its answers would mean nothing. Name a checkpoint that was trained to "
            "classify, or fine-tune this one with --train or `spillover train`. To study the "
            f"encoder as it is, name it as embed:{self.name.removeprefix('hf:')}, or with "
            "zero-shot: if it reads text too."
        )


def timm_has_classifier(config: Any) -> bool:
    """Whether the last layer of these weights scores classes. CLIP's gives an embedding."""
    if infer_imagenet_subset(config.to_dict()):
        # ResMLP's DINO weights come with 1,000 outputs that were never trained.
        tag = config.tag or ""
        return "in1k" in tag or not re.search("dino|mae", tag)
    return bool(config.label_names or config.num_classes > _WIDEST_PROJECTION)
