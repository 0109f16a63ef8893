"""A small world for whole runs: images that hide one of three patterns, and models that seek it.

The models need no training. Studies also load this file as a plug-in.
"""

import numpy as np
import torch
from PIL import Image
from torch import nn

NAMES = ["ant", "bee", "cat"]
SIDE = 16
PATTERNS = np.random.default_rng(0).choice([-1.0, 1.0], (len(NAMES), SIDE, SIDE, 3))


def make_images(count, seed=0):
    labels = np.arange(count) % len(NAMES)
    noise = np.random.default_rng(seed).normal(0, 30, (count, SIDE, SIDE, 3))
    return (128 + 6 * PATTERNS[labels] + noise).clip(0, 255).astype(np.uint8), labels


def save_class_folders(folder, count, seed=0):
    for index, (pixels, label) in enumerate(zip(*make_images(count, seed), strict=True)):
        (folder / NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / NAMES[label] / f"{index:03}.png")
    return folder


class Matcher(nn.Module):
    """Correlates an image with its own blurred idea of each pattern."""

    def __init__(self, seed):
        super().__init__()
        error = np.random.default_rng(seed).normal(0, 1, PATTERNS.shape)
        weights = torch.tensor(PATTERNS + error, dtype=torch.float32).permute(0, 3, 1, 2)
        self.register_buffer("templates", weights.flatten(1) / 10)
        self.head = nn.utils.skip_init(nn.Linear, 3, 3, bias=False)
        self.head.weight.data = torch.eye(3)

    def forward(self, images):
        return self.head((images - 0.5).flatten(1) @ self.templates.T)


first, second, third = Matcher(1), Matcher(2), Matcher(3)


def scores(pixels):
    return (pixels.reshape(len(pixels), -1) - 128.0) @ PATTERNS.reshape(len(NAMES), -1).T / 2000


def indices(pixels):
    return scores(pixels).argmax(1)


def names(pixels):
    return [NAMES[index].upper() for index in indices(pixels)]
