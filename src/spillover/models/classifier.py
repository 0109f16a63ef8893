"""What a target is: anything that gives each image a class."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from spillover.models.non_classes import NO_ANSWER
from spillover.models.subjects import Exchange, Subject
from spillover.support.randomness import Draws


class Classifier(ABC):
    """A network, a HOG pipeline or a user's function, as defences and studies see it."""

    device = torch.device("cpu")

    @abstractmethod
    def logits(self, images: Tensor, *, resize: bool = True) -> Tensor:
        """N×K float32 scores of N×3×H×W float images, both on the CPU or both on `device`.

        Images are nominally in [0, 1] and of the study's size. A classifier that takes only 8-bit
        pixels clips and rounds them, and one that gives only labels scores its label far above the
        rest. Images of another size are resized to the study's; with `resize=False` a network that
        accepts any size sees them enlarged by the same proportion instead.

        An image that got no answer has a row of NaN, which may be one wide if no image got one.
        """

    def predict(self, pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
        """The class index, or `NO_ANSWER`, of each of N×H×W×3 images."""
        return top_class(self.logits(to_images(pixels, self.device)))

    def turns(self, subjects: Sequence[Subject]) -> Iterator[tuple[slice, "Classifier"]]:
        """The rows of a batch that can be scored together, each with the classifier to ask.

        A model that has a question for each image takes them one at a time.
        """
        yield slice(None), self

    def exchange(self) -> Exchange | None:
        """What the classifier of a turn was asked and has replied, if it replies in words."""
        return None


def has_answer(scores: Tensor) -> Tensor:
    """Which rows favour a class. A failed call gives NaN, infinities or one value throughout."""
    return (scores.amax(1) > scores.amin(1)) & scores.isfinite().any(1)


def top_class(scores: Tensor) -> NDArray[np.int64]:
    return scores.argmax(1).where(has_answer(scores), NO_ANSWER).cpu().numpy()


def trial_images(size: tuple[int, int]) -> Tensor:
    """Eight fixed patterns of colour, from coarse to fine, on which models are likely to differ."""
    draws = Draws.for_images(0, ["trial"])
    sides = (1, 2, 3, 5, 8, 16, 32, 64)
    patterns = torch.cat([F.interpolate(draws.uniform(3, side, side), size) for side in sides])
    # None is quite flat, since some models divide by an image's spread.
    return 0.9 * patterns + 0.1 * draws.uniform(3, *size)


def to_images(pixels: NDArray[np.uint8], device: torch.device | None = None) -> Tensor:
    """N×H×W×3 bytes as N×3×H×W floats in [0, 1]."""
    floats = torch.tensor(pixels, device=device).permute(0, 3, 1, 2).float()
    # Given a plain number, a GPU would multiply by its inverse, which rounds otherwise.
    return floats.div_(floats.new_full((), 255))


def to_pixels(images: Tensor) -> NDArray[np.uint8]:
    """N×3×H×W floats as N×H×W×3 bytes, clipped and rounded."""
    levels = images.mul(255).round_().clamp_(0, 255).to(torch.uint8)
    return levels.permute(0, 2, 3, 1).contiguous().cpu().numpy()
