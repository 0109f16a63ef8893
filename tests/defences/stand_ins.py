"""Small classifiers and images for the defences' tests."""

from itertools import cycle

import numpy as np
import torch
from hypothesis import strategies as st

from spillover.models.classifier import Classifier
from spillover.support.randomness import Draws


class Scripted(Classifier):
    """Gives every image the next of some logits, and keeps what it was shown."""

    def __init__(self, *logits):
        self._logits = cycle(logits or [[1, 0]])
        self.seen = []
        self.resized = []

    def logits(self, images, *, resize=True):
        self.seen.append(images.permute(0, 2, 3, 1).numpy().copy())
        self.resized.append(resize)
        return torch.tensor(next(self._logits), dtype=torch.float32).repeat(len(images), 1)


class BrightestChannel(Classifier):
    def logits(self, images, *, resize=True):
        return 100 * images.mean((2, 3))


def random_pixels(count, height, width, seed=0):
    pixels = np.random.default_rng(seed).integers(256, size=(count, height, width, 3), dtype="u1")
    pixels.flags.writeable = False
    return pixels


def draws_for(pixels, seed=0):
    return Draws.for_images(seed, range(len(pixels)))


batches = st.builds(
    random_pixels, st.integers(1, 3), st.integers(8, 21), st.integers(8, 21), st.integers(0, 999)
)
