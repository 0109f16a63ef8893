"""What a defence is: a way to get a target's answer other than asking it directly."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from spillover.models.classifier import Classifier, to_images, to_pixels
from spillover.support.randomness import Draws

Pixels = NDArray[np.uint8]
Helpers = Mapping[str, Classifier]

ABSTAIN = -1
NO_HELPERS: Helpers = MappingProxyType({})


class Defence(ABC):
    """Subclasses are frozen dataclasses of settings only, so `repr` identifies a defence."""

    random: ClassVar[bool] = False
    """Whether its predictions depend on the draws."""

    @property
    def cost(self) -> int:
        """How often it asks a model about each image."""
        return 1

    @property
    def models(self) -> tuple[str, ...]:
        """The names of the networks that `predict` must be given as `helpers`."""
        return ()

    @abstractmethod
    def predict(
        self, classifier: Classifier, pixels: Pixels, draws: Draws, helpers: Helpers = NO_HELPERS
    ) -> NDArray[np.int64]:
        """The class index, `ABSTAIN` or `NO_ANSWER` of each of N×H×W×3 images."""


class Transparent(Defence):
    """A defence that shows the target an edited image, so that attacks can go through it."""

    moves_pixels: ClassVar[bool] = False
    """Whether feature maps of its view would not line up with those of the image."""

    @abstractmethod
    def view(self, images: Tensor, draws: Draws) -> Tensor:
        """One draw of what the target sees, differentiable in the N×3×H×W `images`."""


class Filter(Transparent):
    """A defence that edits the 8-bit pixels, the same way every time, and then asks the target."""

    @abstractmethod
    def apply(self, pixels: Pixels) -> Pixels:
        """The filtered images, in the same N×H×W×3 shape. `pixels` is left as it is."""

    def predict(
        self, classifier: Classifier, pixels: Pixels, draws: Draws, helpers: Helpers = NO_HELPERS
    ) -> NDArray[np.int64]:
        return classifier.predict(self.apply(pixels))

    def view(self, images: Tensor, draws: Draws) -> Tensor:
        """The real filter's output, with the gradient of `smooth_form`."""
        smooth = self.smooth_form(images)
        return (
            smooth
            + (to_images(self.apply(to_pixels(images.detach()))).to(smooth) - smooth).detach()
        )

    def smooth_form(self, images: Tensor) -> Tensor:
        """By default the identity, which passes the gradient straight through."""
        return images


@dataclass(frozen=True)
class NoDefence(Filter):
    """The target sees the images as they are."""

    def apply(self, pixels: Pixels) -> Pixels:
        return pixels
