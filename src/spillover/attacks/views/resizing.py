"""Views that shrink the image and put it somewhere on a plain background."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from spillover.attacks.limits import Copies, HeldCopies
from spillover.attacks.parts import Rows, View
from spillover.support.geometry import (
    LEVELS,
    Background,
    for_scattering,
    pixel_grid,
    sample,
    turned,
)
from spillover.support.randomness import Draws
from spillover.support.specs import NonNegative, Number, Probability
from spillover.support.tensors import each_image

Interpolation = Literal["nearest", "bilinear"]
_DEM_RATES = 1.14, 1.66


@dataclass(frozen=True)
class DIM(View):
    """With probability p: enlarge by 1 to `rate`, pad at a random offset, and shrink back.

    Xie et al., "Improving Transferability of Adversarial Examples with Input Diversity".
    Example: `dim:p=0.7`.
    """

    p: Probability = 0.5
    rate: Annotated[Number, Field(gt=1, le=8)] = 1.1
    background: Background = "grey"
    interpolation: Interpolation = "nearest"

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        applied = rows.draws.uniform() < self.p
        changed = diversify(
            images, self.rate, rows.draws, LEVELS[self.background], self.interpolation
        )
        return changed.where(each_image(applied, images), images)


@dataclass(frozen=True)
class DEM(View):
    """DIM, always on, at `copies` even rates from 1.14 to 1.66, each a pass a step.

    Their logits are averaged before the loss.

    Zou et al., "Improving the Transferability of Adversarial Examples with Resized-Diverse-Inputs,
    Diversity-Ensemble and Region Fitting".
    """

    copies: Annotated[HeldCopies, Field(ge=2)] = 5
    background: Background = "grey"
    interpolation: Interpolation = "nearest"

    fuses = True
    fewest_samples = 2

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        low, high = _DEM_RATES
        rates = low + (high - low) * rows.copy / (self.copies - 1)
        return diversify(images, rates, rows.draws, LEVELS[self.background], self.interpolation)


@dataclass(frozen=True)
class Affine(View):
    """Copies shrunk by U(1, `shrink`), turned by U(±`degrees`) and shifted within the freed room.

    With `flip`, half are mirrored. Each copy is a pass a step.
    """

    copies: Copies = 1
    shrink: Annotated[Number, Field(ge=1, le=8)] = 1.7
    degrees: Annotated[NonNegative, Field(le=180)] = 12.0
    flip: bool = False
    background: Background = "grey"

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        draws, limit = rows.draws, math.radians(self.degrees)
        factor = draws.uniform(1, 1, low=1, high=self.shrink)
        centres = [(side - 1) / 2 for side in images.shape[2:]]
        ys, xs = (
            factor * (places - centre) + (factor - 1) * centre * draws.uniform(1, 1, low=-1)
            for places, centre in zip(pixel_grid(images), centres, strict=True)
        )
        ys, xs = turned(ys, xs, draws.uniform(1, 1, low=-limit, high=limit))
        xs = xs * draws.signs(1, 1) if self.flip else xs
        return sample(images, ys + centres[0], xs + centres[1], LEVELS[self.background])


def diversify(
    images: Tensor,
    rate: Tensor | float,
    draws: Draws,
    fill: float,
    interpolation: Interpolation = "nearest",
) -> Tensor:
    """DIM's three stages, as lookups in the original, so that each row can have its own sizes.

    An axis at a time, no more than two gradients meet in a nearest pixel, so their order cannot
    matter.
    """
    growth, dtype = draws.uniform(), images.dtype
    images = images if interpolation == "nearest" else for_scattering(images)
    for axis, side in enumerate(images.shape[2:], 2):
        padded = (torch.zeros_like(growth) + side * rate).round().long().clamp_min(side + 1)
        enlarged = side + (growth * (padded - side)).long()
        offset = draws.integers(padded - enlarged + 1)
        sizes = (each_image(each, images) for each in (enlarged, offset, padded))
        images = _diversify_axis(images, axis, fill, interpolation, *sizes)
    return images.to(dtype)


def _diversify_axis(
    images: Tensor, axis: int, fill: float, interpolation: Interpolation, *sizes: Tensor
) -> Tensor:
    side, (enlarged, offset, padded) = images.shape[axis], sizes
    resized = partial(_resized, interpolation=interpolation, dtype=images.dtype)

    def original(places: Tensor) -> Tensor:
        return images.gather(axis, places.clamp(0, side - 1).expand_as(images))

    def on_background(places: Tensor) -> Tensor:
        inside = (places >= offset) & (places < offset + enlarged)
        return resized(original, places - offset, side, enlarged).where(inside, fill)

    places = pixel_grid(images)[axis - 2][None]
    return resized(on_background, places, padded, side)


def _resized(
    read: Callable[[Tensor], Tensor],
    places: Tensor,
    old: Tensor | int,
    new: Tensor | int,
    interpolation: Interpolation,
    dtype: torch.dtype,
) -> Tensor:
    """The values at `places`, once a side that `read` looks up has gone from `old` to `new`."""
    if interpolation == "nearest":
        return read(places * old // new)
    source = ((places.to(dtype) + 0.5) * old / new - 0.5).clamp_min(0).clamp_max(old - 1)
    return read(source.floor().long()).lerp(read(source.ceil().long()), source.frac())
