"""A differentiable copy of an image processor, measured from what it makes of test images.

Resizing, cropping and padding treat rows and columns apart, so any chain of them is
rows · x · columnsᵀ + border. Measuring those needs no knowledge of a processor's settings.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spillover.data.scanned import Size
from spillover.models.classifier import to_images, to_pixels, trial_images
from spillover.models.kernels.direct import separable
from spillover.models.preparation.processors import Processor

Floats = NDArray[np.float64]

# These leave room for a filter's overshoot, which 0 and 255 would clip.
_DARK, _LIGHT = 40, 215
# The processor's own rounding to 8 bits accounts for under one level.
_MOST_MEAN_ERROR = 2 / 255
_TOO_INVOLVED = "it does more than resize, crop, pad, reorder channels and scale them"


@dataclass(frozen=True)
class Colours:
    """The model's channel c is (x[order[c]] − mean[c]) / std[c], for x in [0, 1]."""

    order: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Framing:
    """What a processor does to images of one size, up to its mean and std."""

    order: tuple[int, ...]
    matrices: tuple[Tensor, Tensor] | None
    """Rows and columns, or None if no pixel moves."""
    border: Tensor | None
    overshoots: bool
    window: tuple[slice, slice]
    """The part of the image that the model sees."""

    def apply(self, images: Tensor, directly: bool = False) -> Tensor:
        images = self._reordered(images)
        if self.matrices:
            images = separable(images, *self.matrices, directly)
        if self.overshoots:
            # Gradients pass the clipping, or rounding would silence half of a white area.
            images = images + (images.clamp(0, 1) - images).detach()
        return images if self.border is None else images + self.border

    def cropped(self, images: Tensor) -> Tensor:
        return self._reordered(images[:, :, self.window[0], self.window[1]])

    def _reordered(self, images: Tensor) -> Tensor:
        if self.order == (0, 1, 2):
            return images
        return torch.stack([images[:, channel] for channel in self.order], 1)


@lru_cache(maxsize=16)
def output_size(processor: Processor) -> Size | None:
    """The size that it gives square images, unless that depends on theirs."""
    small, large = (processor.process(_flat((side, side), 0)).shape for side in (200, 600))
    return (small[1], small[2]) if small == large else None


@lru_cache(maxsize=16)
def colours_of(processor: Processor) -> Colours:
    black, *primaries = (
        processor.process(_flat((200, 200), colour)).reshape(3, -1)
        for colour in ((0, 0, 0), *255 * np.eye(3))
    )
    gains = np.stack(primaries) - black
    inside = np.abs(gains).sum((0, 1)).argmax()
    order = np.abs(gains[..., inside]).argmax(0)
    gain = gains[order, range(3), inside]
    if not np.all(np.abs(gain) > 0):
        raise processor.unusable(_TOO_INVOLVED)
    mean, std = -black[:, inside] / gain, 1 / gain
    return Colours(tuple(order.tolist()), tuple(mean.tolist()), tuple(std.tolist()))


@lru_cache(maxsize=64)
def framing_of(
    processor: Processor, size: Size, device: torch.device, dtype: torch.dtype
) -> Framing:
    # A new thread is outside the caller's tracing, export, autocast and inference modes.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_measured, processor, size, device, dtype).result()


def _measured(
    processor: Processor, size: Size, device: torch.device, dtype: torch.dtype
) -> Framing:
    colours = colours_of(processor)
    mean, std = np.reshape([colours.mean, colours.std], (2, 3, 1, 1))

    def seen(pixels: NDArray[np.uint8]) -> Floats:
        values: Floats = processor.process(pixels) * std + mean
        return values

    def tensor(values: Floats) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=device)

    dark = seen(_flat(size, _DARK))

    def response(pattern: Floats) -> Floats:
        """To a pattern from 0 for dark to 1 for light, on the same scale."""
        found = seen(_flat(size, _DARK + (_LIGHT - _DARK) * pattern[..., None]))
        if found.shape != dark.shape:
            raise processor.unusable(_TOO_INVOLVED)
        change: Floats = np.rint(255 * (found[0] - dark[0])) / (_LIGHT - _DARK)
        return change

    y, x = np.unravel_index(response(np.ones(size)).argmax(), dark.shape[1:])
    # Wider than the widest filter, Lanczos's, and the error in a ramp of 8-bit levels.
    period = math.ceil(7 * max(max(size) / min(dark.shape[1:]), 1) + max(size) / 60) + 2
    rows = _weights(lambda line: response(line[:, None])[:, x], size[0], period)
    columns = _weights(lambda line: response(line[None])[y], size[1], period)
    border = dark - _DARK / 255 * np.outer(rows.sum(1), columns.sum(1))
    still = all(np.array_equal(m, np.eye(m.shape[1])) for m in (rows, columns))
    framing = Framing(
        colours.order,
        None if still else (tensor(rows), tensor(columns)),
        tensor(border) if np.abs(border).max() > 0.5 / 255 else None,
        overshoots=bool(min(rows.min(), columns.min()) < 0),
        window=(_span(rows), _span(columns)),
    )

    trial = to_pixels(trial_images(size)[4:5])
    found = framing.apply(to_images(trial).to(device, dtype))[0].cpu().double().numpy()
    expected = seen(trial[0])
    if found.shape != expected.shape or not np.abs(found - expected).mean() < _MOST_MEAN_ERROR:
        raise processor.unusable(_TOO_INVOLVED)
    return framing


def _weights(respond: Callable[[Floats], Floats], length: int, period: int) -> Floats:
    """Each input's weight in each output, along one axis.

    Combs give the weights, and a ramp tells which of a comb's teeth an output has seen.
    """
    places = np.arange(length)
    totals = respond(np.ones(length))
    centres = (length - 1) * _ratio(respond(np.linspace(0, 1, length)), totals)
    combs = [respond(1.0 * (places % period == start)) for start in range(min(period, length))]
    near = np.abs(places - centres[:, None]) < period / 2
    weights = np.stack(combs, 1)[:, places % period] * near
    return weights * _ratio(totals, weights.sum(1))[:, None]


def _span(weights: Floats) -> slice:
    """The inputs that the outputs cover."""
    weights = weights[weights.sum(1) > 0.5]
    centres = weights @ (np.arange(weights.shape[1]) + 0.5) / weights.sum(1)
    reach = np.ptp(centres) / max(len(centres) - 1, 1) / 2
    return slice(max(round(centres.min() - reach), 0), math.floor(centres.max() + reach + 0.5))


def _ratio(above: Floats, below: Floats) -> Floats:
    """0 in padding, where nothing responds."""
    return above / np.where(below == 0, np.inf, below)


def _flat(size: Size, levels: object) -> NDArray[np.uint8]:
    return np.full((*size, 3), np.rint(np.asarray(levels)), np.uint8)
