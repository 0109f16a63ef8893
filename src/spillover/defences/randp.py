"""Random resizing and padding."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from spillover.defences.base import NO_HELPERS, Helpers, Pixels, Transparent
from spillover.models.classifier import Classifier, to_images, top_class
from spillover.support.randomness import Draws
from spillover.support.specs import Count

# The source's sizes, which serve as proportions for other images.
_INPUT, _SMALLEST, _CANVAS = 299, 310, 331
_GREY = 0.5


@dataclass(frozen=True)
class RandP(Transparent):
    """Enlarge, pad and flip at random, and sum the softmax of several passes.

    Each of `passes` resizes a side of 299 (nearest neighbour) to one in [310, 331), puts the image
    anywhere on a grey canvas of side 331, and mirrors it with probability 0.5. Other sizes are
    treated in proportion.

    Xie et al. 2018, "Mitigating Adversarial Effects Through Randomization".
    """

    passes: Annotated[Count, Field(le=10_000)] = 30

    random = True
    moves_pixels = True

    @property
    def cost(self) -> int:
        return self.passes

    def predict(
        self, classifier: Classifier, pixels: Pixels, draws: Draws, helpers: Helpers = NO_HELPERS
    ) -> NDArray[np.int64]:
        images, draws = to_images(pixels, classifier.device), draws.to(classifier.device)
        total = torch.zeros(())
        for index in range(self.passes):
            padded = self.view(images, draws.fork("randp", index))
            total = total + classifier.logits(padded, resize=False).softmax(1).nan_to_num()
        return top_class(total)

    def view(self, images: Tensor, draws: Draws) -> Tensor:
        _, _, height, width = images.shape
        side = _SMALLEST + draws.integers(_CANVAS - _SMALLEST)
        rows = _sources(height, side, draws)
        columns = _sources(width, side, draws)
        columns = torch.where(draws.uniform(1) < 0.5, columns.flip(1), columns)

        # Index −1, which marks padding, finds this last row and column.
        bordered = F.pad(images, (0, 1, 0, 1), value=_GREY)
        places = (rows % (height + 1))[:, :, None] * (width + 1) + (columns % (width + 1))[:, None]
        lookup = places.flatten(1)[:, None].expand(-1, images.shape[1], -1)
        return torch.unflatten(bordered.flatten(2).gather(2, lookup), 2, places.shape[1:])


def _sources(length: int, side: Tensor, draws: Draws) -> Tensor:
    """For each image, the index that each place along one axis of the canvas shows, or −1."""
    canvas = round(length * _CANVAS / _INPUT)
    resized = (length * side / _INPUT).round().long()
    offsets = draws.integers(canvas - resized + 1)
    places = torch.arange(canvas, device=side.device) - offsets[:, None]
    sources = places * length // resized[:, None]
    return sources.where((sources >= 0) & (sources < length), -1)
