"""How pixels become the tensor that an exported or a served model takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from spillover.models.network import LUMA, Size, resize
from spillover.support.errors import InputError
from spillover.support.specs import Number, Positive, Side

_CHANNEL_COUNTS = (1, 3)
_IMAGENET = "mean=0.485/0.456/0.406,std=0.229/0.224/0.225"
# The most common come first, and win ties.
_FOR_COLOUR = (
    _IMAGENET,
    "mean=0.5,std=0.5",
    "scale=255",
    "scale=255,mean=103.939/116.779/123.68,bgr=true",
    "scale=255,mean=123.68/116.779/103.939",
    "bgr=true",
    f"{_IMAGENET},bgr=true",
    "mean=0.5,std=0.5,bgr=true",
    "scale=255,bgr=true",
)
# With scale=255 given, the first two have to be spelt in bytes.
_IN_BYTES = tuple(
    scaling + order
    for scaling in ("mean=123.675/116.28/103.53,std=58.395/57.12/57.375", "mean=127.5,std=127.5")
    for order in ("", ",bgr=true")
)
_FOR_GREY = ("mean=0.5,std=0.5", "scale=255", "mean=0.1307,std=0.3081")
_FOR_ROWS = ("layout=nchw", "scale=255,layout=nchw", f"{_IMAGENET},layout=nchw")


def _by_channel(value: Any) -> Any:
    return value.split("/") if isinstance(value, str) else value


_Channels = Field(min_length=1, max_length=3)


@dataclass(frozen=True)
class TensorSettings:
    """The input is (scale · x − mean) / std for x in [0, 1], in the model's channel order."""

    scale: Positive | None = None
    """By default 1, or 255 for a model that takes bytes."""
    mean: Annotated[tuple[Number, ...], _Channels, BeforeValidator(_by_channel)] | None = None
    std: Annotated[tuple[Positive, ...], _Channels, BeforeValidator(_by_channel)] | None = None
    bgr: bool | None = None
    size: Side | None = None
    layout: Annotated[Literal["nchw", "nhwc"], BeforeValidator(str.lower)] | None = None
    """Where the channels are, if the model's shape does not show it."""
    output: str | None = None
    """The name of the output that holds the class scores, or its place, counted from 0."""
    single_label: bool = False
    """Whether the top score is the answer, even if several are high together."""

    def __post_init__(self) -> None:
        if 2 in (len(self.mean or ()), len(self.std or ())):
            raise InputError("Give mean and std as one number or three, as in 0.485/0.456/0.406.")


class TensorInput:
    """A batch of images with the channels first or last, of grey images, or of rows of pixels."""

    def __init__(self, shape: Sequence[Any], dtype: torch.dtype, settings: TensorSettings) -> None:
        """A side of `shape` that is not a positive number is free."""
        self.batch, *sides = (
            side if isinstance(side, int) and side > 0 else None for side in shape
        )
        self._dtype, self._settings = dtype, settings
        self._scale = settings.scale or (255 if dtype == torch.uint8 else 1)
        self._rank, self._row = len(shape), sides[0] if len(sides) == 1 else None
        is_last = len(sides) < 3 or (
            sides[2] in _CHANNEL_COUNTS and sides[0] not in _CHANNEL_COUNTS
        )
        self._is_last = settings.layout == "nhwc" if settings.layout else is_last
        channels = sides.pop(-1 if self._is_last else 0) if len(sides) == 3 else None
        self._grey = channels == 1 or self._rank == 3 or bool(self._row and _side_of(self._row))
        self.size: Size | None = (settings.size, settings.size) if settings.size else None
        if not self.size and len(sides) == 2 and sides[0] and sides[1]:
            self.size = sides[0], sides[1]

    @staticmethod
    def could_be_images(shape: Sequence[Any]) -> bool:
        free = not any(isinstance(side, int) and side > 0 for side in shape[1::2])
        return len(shape) in (2, 3) or (len(shape) == 4 and (free or bool({*shape[1::2]} & {1, 3})))

    def of(self, levels: Tensor) -> Tensor:
        """From N×3×H×W floats, in which white is 255."""
        settings, grey = self._settings, self._grey
        if self._row:
            pixels = levels.shape[2] * levels.shape[3]
            if self._row in (pixels, 3 * pixels):
                grey = self._row == pixels
            elif side := _side_of(self._row) or _side_of(self._row // 3):
                levels = resize(levels, (side, side))
        if grey:
            levels = (levels * _per_channel(LUMA)).sum(1, keepdim=True)
        values = (levels.flip(1) if settings.bgr else levels) / (255 / self._scale)
        if settings.mean or settings.std:
            values = (values - _per_channel(settings.mean or [0])) / _per_channel(
                settings.std or [1]
            )
        values = values.round() if self._dtype == torch.uint8 else values
        values = values.permute(0, 2, 3, 1) if self._is_last else values
        return values.flatten(min(self._rank, 4) - 1).contiguous().to(self._dtype)

    def of_pixels(self, pixels: Any) -> Tensor:
        return self.of(torch.tensor(pixels).permute(0, 3, 1, 2).float())

    def usual_scalings(self) -> tuple[str, Sequence[str]]:
        """How to spell the default, and the others that such a model might expect."""
        if self._dtype == torch.uint8:
            return "bgr=false", [] if self._grey else ["bgr=true"]
        in_bytes = _IN_BYTES if self._scale == 255 else ()
        if self._grey:
            return "scale=1,mean=0,std=1", (*_FOR_GREY, *in_bytes[2:3])
        if self._rank == 2:
            return "scale=1,mean=0,std=1,bgr=false,layout=nhwc", (*_FOR_COLOUR, *_FOR_ROWS)
        return "scale=1,mean=0,std=1,bgr=false", (*_FOR_COLOUR, *in_bytes)


def _per_channel(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)


def _side_of(area: int) -> int | None:
    return side if (side := math.isqrt(area)) ** 2 == area else None
