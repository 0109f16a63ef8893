"""Moving pixels, differently in each image of a batch."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Background = Literal["grey", "black"]
LEVELS = {"grey": 0.5, "black": 0.0}


def pixel_grid(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's row, as 1×H×1, and its column, as 1×1×W."""
    ys, xs = (torch.arange(side, device=images.device) for side in images.shape[2:])
    return ys.view(1, -1, 1), xs.view(1, 1, -1)


def look_up(images: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """The pixels at whole rows and columns, which broadcast to N×H×W."""
    places = (ys * images.shape[3] + xs).flatten(1)[:, None].expand(*images.shape[:2], -1)
    return images.flatten(2).gather(2, places).view(images.shape)


def sample(
    images: Tensor, ys: Tensor, xs: Tensor, fill: float = 0.0, mode: str = "bilinear"
) -> Tensor:
    """Samples at any N×H×W rows and columns, with `fill` beyond the edges."""
    height, width = images.shape[2:]
    grid = torch.stack([(2 * xs + 1) / width - 1, (2 * ys + 1) / height - 1], 3)
    source = for_scattering(images - fill)
    found = F.grid_sample(source, grid.to(source.dtype), mode, align_corners=False)
    return found.to(images.dtype) + fill


def for_scattering(images: Tensor) -> Tensor:
    """A GPU adds up a pixel's gradients in no fixed order. Done in float64, that does not show."""
    return images.double() if images.is_cuda else images


def turned(ys: Tensor, xs: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Where these offsets from a centre lay before an anticlockwise turn, in radians."""
    return ys * angle.cos() + xs * angle.sin(), xs * angle.cos() - ys * angle.sin()
