"""Randomised smoothing."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import bdtr
from torch import Tensor

from spillover.defences.base import ABSTAIN, NO_HELPERS, Helpers, Pixels, Transparent
from spillover.models.classifier import Classifier, has_answer, to_images
from spillover.models.non_classes import NO_ANSWER
from spillover.support.errors import InputError
from spillover.support.randomness import Draws
from spillover.support.specs import Count, Positive

_SIGNIFICANCE = 0.001
# A unanimous vote of n copies has p = 2 / 2ⁿ.
_FEWEST_COPIES = math.ceil(math.log2(2 / _SIGNIFICANCE))


@dataclass(frozen=True)
class Smoothing(Transparent):
    """Take a vote of noisy copies, and abstain when it is close.

    Each of `copies` adds unclipped Gaussian noise of deviation `sigma`, with pixels in [0, 1]. The
    commonest class wins, unless a two-sided binomial test of the top two counts gives p > 0.001.

    Cohen, Rosenfeld and Kolter 2019, "Certified Adversarial Robustness via Randomized Smoothing".
    """

    copies: Annotated[Count, Field(le=200_000)] = 100
    sigma: Annotated[Positive, Field(le=1)] = 0.05

    random = True

    def __post_init__(self) -> None:
        if self.copies < _FEWEST_COPIES:
            raise InputError(
                f"With copies={self.copies}, smoothing would abstain on every image: even a "
                f"unanimous vote has p > {_SIGNIFICANCE}. Use at least {_FEWEST_COPIES} copies."
            )

    @property
    def cost(self) -> int:
        return self.copies

    def predict(
        self, classifier: Classifier, pixels: Pixels, draws: Draws, helpers: Helpers = NO_HELPERS
    ) -> NDArray[np.int64]:
        images, draws = to_images(pixels, classifier.device), draws.to(classifier.device)
        votes = torch.zeros((), dtype=torch.int64)
        for index in range(self.copies):
            logits = classifier.logits(self.view(images, draws.fork("smoothing", index)))
            votes = (
                votes + F.one_hot(logits.argmax(1), logits.shape[1]) * has_answer(logits)[:, None]
            )

        votes = votes.cpu()
        first, second = F.pad(votes, (0, 1)).topk(2).values.numpy().T
        p_values = 2 * bdtr(second, first + second, 0.5)
        winners = np.where(p_values > _SIGNIFICANCE, ABSTAIN, votes.argmax(1).numpy())
        return np.where(first > 0, winners, NO_ANSWER)

    def view(self, images: Tensor, draws: Draws) -> Tensor:
        return images.add(draws.normal(*images.shape[1:]), alpha=self.sigma)
