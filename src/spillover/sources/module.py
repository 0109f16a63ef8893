"""A torch module as a model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.models.classifier import Classifier, to_images
from spillover.models.classifiers import NetworkClassifier
from spillover.models.copies.modules import unwrapped
from spillover.models.copies.recording import NoCopy
from spillover.models.encoders.families import families_in
from spillover.models.ensemble import Ensemble, members_of
from spillover.models.hubs.headless import Headless
from spillover.models.network import Network, frozen_copy
from spillover.models.rivals import check_first_output
from spillover.sources.interface import Model, Outputs
from spillover.support.user_code.fingerprint import fingerprint


class ModuleModel(Model):
    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.input_size = module.input_size if isinstance(module, Network) else None
        self.families = families_in(module)
        self.refusal = module.refusal() if isinstance(module, Headless) else None

    def classifier(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier:
        return NetworkClassifier(self.module, sample, chunk)

    def classes(self, data: Classes, sample: Tensor) -> Classes:
        known = self.module.classes if isinstance(self.module, Network) else None
        classes = known or frozen_copy(self.module, sample).classes
        assert classes is not None
        return classes

    def gives_scores(self, data: Classes, sample: Tensor) -> bool:
        return True

    def fingerprint(self) -> str:
        # Its answers are checked too, and stand for the parts that cannot be read.
        return fingerprint(self.module, skip_unreadable=True)

    def network(self) -> nn.Module:
        return self.module

    def differentiable(self, data: Classes, sample: Tensor, *, deployed: bool = False) -> nn.Module:
        if deployed:
            try:
                return unwrapped(self.module, sample)
            except NoCopy as cause:
                # Its own gradients may still serve.
                self.why_no_copy = str(cause)
        return self.module

    def weights(self) -> str:
        return _weights_of(self.module)

    def networks_within(self) -> set[str]:
        module = self.module
        networks = members_of(module) if isinstance(module, Ensemble) else [module]
        return {_weights_of(network) for network in networks if network.state_dict()}

    def check_output(self, images: ImageSet) -> None:
        clean = to_images(images.read()).contiguous()
        labels = images.labels if images.labelled else None
        check_first_output(frozen_copy(self.module, clean[:1]), clean, labels)

    def raw_outputs(self, images: ImageSet) -> Iterator[Outputs]:
        for network in members_of(frozen_copy(self.module, to_images(images.take([0]).read()))):
            network.gives_probabilities = False
            yield partial(_outputs, network)


class LibraryModel(ModuleModel):
    """A network that a library built. Its code is not walked: its objects hold caches and paths."""

    module: Network

    def fingerprint(self) -> str:
        return fingerprint(self.weights(), str(self.module), self.preparation())

    def differentiable(self, data: Classes, sample: Tensor, *, deployed: bool = False) -> nn.Module:
        return self.module

    def preparation(self) -> tuple[Any, ...]:
        network = self.module
        usual = network.input_size, network.mean, network.std
        return (*usual, network.processor) if network.processor else usual


def _weights_of(module: nn.Module) -> str:
    """Without their names, so that a wrapped network is recognised."""
    return fingerprint([v for v in module.state_dict().values() if isinstance(v, Tensor)])


@torch.no_grad()
def _outputs(network: Network, pixels: NDArray[np.uint8]) -> NDArray[Any]:
    return np.asarray(network(to_images(pixels).contiguous()))
