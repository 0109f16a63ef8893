"""What a defence is: a way to get a target's answer other than asking it directly."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from spillover.models.classifier import Classifier
from spillover.randomness import Draws

Pixels = NDArray[np.uint8]
Helpers = Mapping[str, Classifier]

ABSTAIN = -1
NO_HELPERS: Helpers = MappingProxyType({})


class Defence(ABC):
    """Subclasses are frozen dataclasses of settings only, so `repr` identifies a defence."""

    random: ClassVar[bool] = False
    """Whether its predictions depend on the draws."""

    @property
    def models(self) -> tuple[str, ...]:
        """The names of the networks that `predict` must be given as `helpers`."""
        return ()

    @abstractmethod
    def predict(
        self, classifier: Classifier, pixels: Pixels, draws: Draws, helpers: Helpers = NO_HELPERS
    ) -> NDArray[np.int64]:
        """The class index, or `ABSTAIN`, of each of N×H×W×3 images."""


class Filter(Defence):
    """A defence that edits the 8-bit pixels, the same way every time, and then asks the target."""

    @abstractmethod
    def apply(self, pixels: Pixels) -> Pixels:
        """The filtered images, in the same N×H×W×3 shape. `pixels` is left as it is."""

    def predict(
        self, classifier: Classifier, pixels: Pixels, draws: Draws, helpers: Helpers = NO_HELPERS
    ) -> NDArray[np.int64]:
        return classifier.predict(self.apply(pixels))


@dataclass(frozen=True)
class NoDefence(Filter):
    """The target sees the images as they are."""

    def apply(self, pixels: Pixels) -> Pixels:
        return pixels
