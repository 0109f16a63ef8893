"""The third-placed defence of the NIPS 2017 competition."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spillover.defences.base import NO_HELPERS, Defence, Helpers, Pixels
from spillover.defences.jpeg import Jpeg
from spillover.models.classifier import Classifier, to_images, top_class
from spillover.support.geometry import sample, turned
from spillover.support.randomness import Draws

Distortion = Literal["A", "B", "C", "D"]

_GREY, _BLACK = 0.5, 0.0


class Member(NamedTuple):
    """One term of the weighted sum of logits."""

    model: str
    view: Distortion
    weight: float


ENSEMBLE: tuple[Member, ...] = (
    Member("inception_resnet_v2.tf_ens_adv_in1k", "A", 0.7),
    Member("inception_resnet_v2.tf_ens_adv_in1k", "C", 0.1),
    Member("inception_v3.tf_adv_in1k", "B", 0.2),
    Member("inception_v3.tf_adv_in1k", "C", 0.1),
    Member("vgg16.tv_in1k", "D", 0.1),
    Member("resnet152.tv_in1k", "D", 0.05),
)


@dataclass(frozen=True)
class NipsR3(Defence):
    """Sum the logits of four distorted views, as the third-placed NIPS 2017 defence does.

    A is slightly sheared, shifted, magnified and rotated; B is noisy, rotated and magnified; C is a
    JPEG at quality 50; D is C rotated and shrunk. The target scores all four, each with the weight
    that it has in `ENSEMBLE`. With `ensemble`, those ImageNet networks answer instead, and the
    target is not consulted.

    The submission is `mmd` in https://github.com/anlthms/nips-2017.
    """

    ensemble: bool = False

    random = True

    @property
    def cost(self) -> int:
        return len(ENSEMBLE) if self.ensemble else len(get_args(Distortion))

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(member.model for member in ENSEMBLE)) if self.ensemble else ()

    def predict(
        self, classifier: Classifier, pixels: Pixels, draws: Draws, helpers: Helpers = NO_HELPERS
    ) -> NDArray[np.int64]:
        views = _views(pixels, draws.fork("nips-r3"))
        if self.ensemble:
            terms = [weight * helpers[name].logits(views[view]) for name, view, weight in ENSEMBLE]
        else:
            terms = [
                sum(member.weight for member in ENSEMBLE if member.view == view)
                * classifier.logits(images)
                for view, images in views.items()
            ]
        return top_class(torch.stack(torch.broadcast_tensors(*terms)).sum(0))


def _views(pixels: Pixels, draws: Draws) -> dict[Distortion, Tensor]:
    _, height, width, _ = pixels.shape
    images = to_images(pixels)
    noisy = images.add(draws.normal(3, height, width), alpha=2 / 255).clamp_(0, 1)
    compressed = to_images(Jpeg(quality=50).apply(pixels))
    crop = (round(height * 224 / 299), round(width * 224 / 299))
    return {
        "A": _skew(images, draws),
        "B": _tilt_and_zoom(noisy, draws, zoom=(1.05, 1.1), size=(height, width), fill=_GREY),
        "C": compressed,
        "D": _tilt_and_zoom(compressed, draws, zoom=(0.75, 0.8), size=crop, fill=_BLACK),
    }


# A warp traces each output pixel back to its source, so the steps are undone from last to first.
# Coordinates are in pixels from the centre, and broadcast to N×H×W.


def _skew(images: Tensor, draws: Draws) -> Tensor:
    """Shear, shift, magnify and rotate, each by a nearly fixed amount."""

    def jittered(value: float) -> Tensor:
        return value * draws.uniform(1, 1, low=0.95, high=1.05)

    _, _, height, width = images.shape
    y, x = turned(*_coordinates(height, width), jittered(math.pi / 128))
    y = y * jittered(0.95) + jittered(0.02 * height)
    x = x * jittered(0.95) + jittered(0.02 * width)
    shear = jittered(math.pi / 128)
    return _sample(images, y - x * shear.sin(), x * shear.cos(), "nearest", _GREY)


def _tilt_and_zoom(
    images: Tensor, draws: Draws, zoom: tuple[float, float], size: tuple[int, int], fill: float
) -> Tensor:
    """Rotate by ±2° or ±3°, scale each axis by a factor within `zoom`, and crop to `size`."""
    degrees = torch.tensor([-3.0, -2.0, 2.0, 3.0])[draws.integers(4)]
    y, x = (axis / draws.uniform(1, 1, low=zoom[0], high=zoom[1]) for axis in _coordinates(*size))
    y, x = turned(y, x, -degrees.deg2rad()[:, None, None])
    return _sample(images, y, x, "bicubic", fill).clamp_(0, 1)


def _coordinates(height: int, width: int) -> tuple[Tensor, Tensor]:
    return torch.arange(height)[:, None] - (height - 1) / 2, torch.arange(width) - (width - 1) / 2


def _sample(images: Tensor, y: Tensor, x: Tensor, mode: str, fill: float) -> Tensor:
    _, _, height, width = images.shape
    return sample(images, y + (height - 1) / 2, x + (width - 1) / 2, fill, mode)
