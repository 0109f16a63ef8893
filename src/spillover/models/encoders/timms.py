"""A timm network as an encoder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from timm.data import infer_imagenet_subset
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.models.hubs.architectures import Architecture
from spillover.models.hubs.checkpoints import fill, named_as_in, read_weights
from spillover.models.hubs.headless import timm_has_classifier
from spillover.models.network import Network
from spillover.support.errors import InputError


def timm_encoder(architecture: Architecture) -> Network:
    network = _built(replace(architecture, needs_classifier=False))
    config = timm.get_pretrained_cfg(architecture.name)
    projects = config and not (
        timm_has_classifier(config) or infer_imagenet_subset(config.to_dict())
    )
    network.backbone, network.classes = _Features(network.backbone, bool(projects)), Classes(0)
    return network.eval()


def _built(architecture: Architecture) -> Network:
    if architecture.checkpoint:
        file, name = Path(architecture.checkpoint), architecture.name
        weights = read_weights(file)
        network = replace(architecture, pretrained=False, checkpoint=None).build()
        bare: Any = network.backbone
        bare.reset_classifier(0)
        # Otherwise the file holds a last layer too.
        with suppress(InputError):
            fill(bare, named_as_in(bare, weights, file, name), file, name)
            return network
    return architecture.build()


class _Features(nn.Module):
    """What the last layer gets or, where that is a projection such as CLIP's, what it gives."""

    def __init__(self, model: nn.Module, projects: bool) -> None:
        super().__init__()
        self.model, self._projects = model, projects

    def forward(self, images: Tensor) -> Any:
        model: Any = self.model
        return model.forward_head(model.forward_features(images), pre_logits=not self._projects)
