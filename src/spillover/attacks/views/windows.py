"""Views that resize windows of the image, with antialiasing.

Each row has its own sizes, so a resize is a pair of matrices for each row. Their products need no
loop over the rows, and add up their gradients in a fixed order on any device.
"""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from spillover.attacks.limits import Copies
from spillover.attacks.parts import Rows, View
from spillover.support.errors import InputError
from spillover.support.randomness import Draws
from spillover.support.specs import Number, Positive, Probability

_BLOCKS = 6
_NARROWEST_BLOCK = 30
_CROP_TRIES = 10
_MOST_STRETCH = math.log(4 / 3)


class Span(NamedTuple):
    """Whole pixels along one axis."""

    start: Tensor
    length: Tensor


@dataclass(frozen=True)
class Crop(View):
    """Random crops, enlarged to the image's size, as torchvision's `RandomResizedCrop` draws them.

    Each has a share U(`smallest`, `largest`) of the area, and 3/4 to 4/3 of the image's aspect
    ratio. Each copy is a pass a step.
    """

    copies: Copies = 1
    smallest: Annotated[Positive, Field(le=1)] = 0.5
    largest: Annotated[Positive, Field(le=1)] = 0.9

    def __post_init__(self) -> None:
        if self.smallest > self.largest:
            raise InputError(f"A crop's smallest share is above its largest, {self.largest}.")

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        return self.cropped(images, rows.draws)

    def cropped(self, images: Tensor, draws: Draws) -> Tensor:
        area = draws.uniform(_CROP_TRIES, low=self.smallest, high=self.largest)
        ratio = draws.uniform(_CROP_TRIES, low=-_MOST_STRETCH, high=_MOST_STRETCH).exp()
        shares = torch.stack([area / ratio, area * ratio]).sqrt()
        first_that_fits = (shares <= 1).all(0).byte().argmax(1, keepdim=True)
        matrices = []
        for share, side in zip(shares, images.shape[2:], strict=True):
            length = (share.gather(1, first_that_fits) * side).round().long().clamp(1, side)
            start = (draws.uniform(1) * (side - length + 1)).long()
            whole = Span(torch.zeros_like(start), torch.full_like(start, side))
            matrices.append(_resizing(Span(start, length), whole, side, images.dtype))
        return matrices[0] @ images @ matrices[1].mT


@dataclass(frozen=True)
class BlockScale(View, name="block-scale"):
    """Copies cut at random into 2×3 or 3×2 blocks, of 30 pixels or more if there is room.

    With probability p, a block is scaled by U(1/r, r), and padded with black or cropped to its size
    at a random offset. Each copy is a pass a step.
    """

    copies: Copies = 1
    p: Probability = 0.9
    r: Annotated[Number, Field(ge=1, le=8)] = 1.7

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        draws = rows.draws
        factor = draws.uniform(_BLOCKS, low=1 / self.r, high=self.r)
        factor = factor.where(draws.uniform(_BLOCKS) < self.p, 1)
        down, across = (
            _resizing(*_scaled(blocks, factor, draws), side, images.dtype)
            for blocks, side in zip(_blocks(images, draws), images.shape[2:], strict=True)
        )
        # With the blocks side by side, the second product also adds them up.
        strips = images.flatten(1, 2) @ across.flatten(1, 2).mT
        strips = strips.view(*images.shape[:3], _BLOCKS, -1).permute(0, 3, 2, 1, 4)
        joined = down.transpose(1, 2).flatten(2) @ strips.flatten(3).flatten(1, 2)
        return joined.view(*joined.shape[:2], images.shape[1], -1).transpose(1, 2).contiguous()


def _blocks(images: Tensor, draws: Draws) -> list[Span]:
    """Each block's rows, and its columns."""
    block, wide = torch.arange(_BLOCKS, device=images.device), draws.uniform(1) < 0.5
    spans = []
    for side, in_three in zip(images.shape[2:], (~wide, wide), strict=True):
        halves, thirds = _edges(side, 2, draws), _edges(side, 3, draws)
        start, end = (
            thirds[:, block % 3 + edge].where(in_three, halves[:, block // 3 + edge])
            for edge in (0, 1)
        )
        spans.append(Span(start, end - start))
    return spans


def _edges(side: int, count: int, draws: Draws) -> Tensor:
    """Of `count` bands, uniform among those that leave no band too narrow."""
    least = min(_NARROWEST_BLOCK, side // (2 * count))
    slack = draws.uniform(count - 1, high=side - count * least).sort(1).values.long()
    cuts = slack + least * torch.arange(1, count, device=slack.device)
    return F.pad(F.pad(cuts, (1, 0)), (0, 1), value=side)


def _scaled(block: Span, factor: Tensor, draws: Draws) -> tuple[Span, Span]:
    """What is read of each block, and where it is put."""
    read = (block.length / factor).round().long().clamp_min(1).minimum(block.length)
    shown = (block.length * factor).long().clamp_min(1).minimum(block.length)
    offset = draws.uniform(_BLOCKS)
    source, place = (
        Span(block.start + (offset * (block.length - length + 1)).long(), length)
        for length in (read, shown)
    )
    return source, place


def _resizing(source: Span, place: Span, side: int, dtype: torch.dtype) -> Tensor:
    """The matrices that resize `source` to fill `place`, bilinearly, and leave the rest black."""
    pixels = torch.arange(side, device=source.start.device, dtype=dtype) + 0.5
    old, new = (pixels - span.start[..., None] for span in (source, place))
    read = (old > 0) & (old < source.length[..., None])
    shown = (new > 0) & (new < place.length[..., None])
    ratio = (source.length.to(dtype) / place.length.clamp_min(1))[..., None]
    width = ratio.clamp_min(1)
    distances = (new * ratio / width)[..., None] - (old / width).where(read, torch.inf)[
        ..., None, :
    ]
    weights = distances.abs_().neg_().add_(1).clamp_min_(0)
    return weights.mul_((shown / weights.sum(-1).clamp_min(1e-6))[..., None])
