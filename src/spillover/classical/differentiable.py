"""HOG in torch: the real features forward, and a gradient that an attack can follow backward.

The true derivative is of little use. It is blind to a vote that moves to the next bin, and it
explodes in flat blocks, which normalisation stretches up to 100,000 times. So the backward pass is
that of a smoother HOG, which shares each vote between the two nearest bins and stretches less.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.classical.hog import HOG
from spillover.classical.kernel import EPSILON, HYS_CEILING, LUMINANCE, BlockNorm

# The backward pass treats a block as having at least about one grey level of contrast.
_SOFT_EPSILON = 1 / 255
# Added under the root of L1-sqrt, whose slope is infinite at an empty bin.
_SOFT_ROOT = 1e-3


class DifferentiableHOG(nn.Module):
    """The features of `hog`, from N×3×H×W or N×1×H×W images in [0, 1], in float32 or better."""

    def __init__(self, hog: HOG) -> None:
        super().__init__()
        self.hog = hog

    def forward(self, images: Tensor) -> Tensor:
        hog = self.hog
        count = hog.feature_count((images.shape[2], images.shape[3]))
        images = images.to(torch.promote_types(images.dtype, torch.float32))
        grey = (images * images.new_tensor(LUMINANCE).view(3, 1, 1)).sum(1)
        dy = F.pad(grey[:, 2:] - grey[:, :-2], (0, 0, 1, 1))
        dx = F.pad(grey[:, :, 2:] - grey[:, :, :-2], (1, 1))
        dy, dx = _by_cell(dy, hog.cell), _by_cell(dx, hog.cell)
        cells = _Histograms.apply(dy, dx, hog.orientations)
        # Image × row × column × (cell's row, cell's column, bin).
        blocks = cells.unfold(1, hog.block, 1).unfold(2, hog.block, 1).movedim(3, -1).flatten(3)
        features = _normalised(blocks.detach(), hog.block_norm, EPSILON, root=0)
        if blocks.requires_grad:
            soft = _normalised(blocks, hog.block_norm, _SOFT_EPSILON, _SOFT_ROOT)
            features = features + (soft - soft.detach())
        return features.reshape(len(images), count)


def _by_cell(pixels: Tensor, cell: int) -> Tensor:
    """Image × row × column × the pixels of that cell. Pixels past the last whole cell are cut."""
    rows, columns = (side // cell for side in pixels.shape[1:])
    whole = pixels[:, : rows * cell, : columns * cell]
    return whole.reshape(len(pixels), rows, cell, columns, cell).transpose(2, 3).flatten(3)


class _Histograms(torch.autograd.Function):
    """Each cell's mean vote for each bin, with the gradient of linearly shared votes."""

    @staticmethod
    def forward(ctx: Any, dy: Tensor, dx: Tensor, orientations: int) -> Tensor:
        magnitudes, angles = torch.hypot(dy, dx), torch.atan2(dy, dx)
        # In this order, a gradient along an axis lands exactly on its edge.
        places = (angles / math.pi).remainder_(1).mul_(orientations)
        ctx.save_for_backward(angles, places)
        bins = places.long().clamp_(0, orientations - 1)
        return _sum_by_bin(magnitudes, bins, orientations) / dy.shape[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        angles, places = ctx.saved_tensors
        orientations = gradient.shape[-1]
        # The bins form a ring. Here, entry i belongs to the bin whose centre is at i − ½.
        ring = torch.cat([gradient[..., -1:], gradient, gradient[..., :1]], -1) / angles.shape[-1]
        shifted = places + 0.5
        lower = shifted.long().clamp_(0, orientations)
        rise = ring.diff().gather(-1, lower)
        along = ring.gather(-1, lower).addcmul_(rise, shifted.frac_())
        # A vote grows with the magnitude and its angle's slope falls with it, so the two cancel.
        across = rise.mul_(orientations / math.pi)
        sine, cosine = angles.sin(), angles.cos()
        return along * sine + across * cosine, along * cosine - across * sine, None


def _sum_by_bin(votes: Tensor, bins: Tensor, orientations: int) -> Tensor:
    if votes.is_cpu:
        return votes.new_zeros(*votes.shape[:-1], orientations).scatter_add_(-1, bins, votes)
    # A GPU scatters in no fixed order, so its sums would not repeat.
    return torch.stack([(votes * (bins == each)).sum(-1) for each in range(orientations)], -1)


def _normalised(blocks: Tensor, norm: BlockNorm, epsilon: float, root: float) -> Tensor:
    if norm in ("L1", "L1-sqrt"):
        shares = blocks / (blocks.sum(-1, keepdim=True) + epsilon)
        return shares if norm == "L1" else (shares + root).sqrt()
    unit = blocks * (blocks.square().sum(-1, keepdim=True) + epsilon**2).rsqrt()
    return unit if norm == "L2" else _normalised(unit.clamp_max(HYS_CEILING), "L2", epsilon, root)
