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


def cell_numbers(images: Tensor, grid: int) -> Tensor:
    """Each pixel's cell in a `grid` × `grid`, counted along the rows, as 1×H×W."""
    (ys, xs), (height, width) = pixel_grid(images), images.shape[2:]
    return ys * grid // height * grid + xs * grid // width


def look_up(images: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """The pixels at whole rows and columns, which broadcast to N×H×W."""
    places = ys * images.shape[3] + xs
    found = images.flatten(2).gather(2, places.flatten(1)[:, None].expand(*images.shape[:2], -1))
    return found.view(*images.shape[:2], *places.shape[1:])


def sample(
    images: Tensor, ys: Tensor, xs: Tensor, fill: float = 0.0, mode: str = "bilinear"
) -> Tensor:
    """Samples at any N×H×W rows and columns, with `fill` beyond the edges."""
    if mode != "bicubic" and not (images.is_cpu or images.is_cuda):
        # On MPS, `grid_sample` has no backward pass in torch 2.9.
        return sample_by_lookups(images - fill, ys, xs, mode) + fill
    height, width = images.shape[2:]
    grid = torch.stack([(2 * xs + 1) / width - 1, (2 * ys + 1) / height - 1], 3)
    source = for_scattering(images - fill)
    found = F.grid_sample(source, grid.to(source.dtype), mode, align_corners=False)
    return found.to(images.dtype) + fill


def sample_by_lookups(images: Tensor, ys: Tensor, xs: Tensor, mode: str) -> Tensor:
    """Nearest or bilinear samples on black, with no operator rarer than `gather`."""
    height, width = images.shape[2:]
    bordered = F.pad(images, (1, 1, 1, 1))

    def at(ys: Tensor, xs: Tensor) -> Tensor:
        return look_up(bordered, ys.clamp(-1, height).long() + 1, xs.clamp(-1, width).long() + 1)

    if mode == "nearest":
        return at(ys.round(), xs.round())
    top, left = ys.floor(), xs.floor()
    down, across = (share[:, None].to(images.dtype) for share in (ys - top, xs - left))
    upper, lower = (at(row, left).lerp(at(row, left + 1), across) for row in (top, top + 1))
    return upper.lerp(lower, down)


def for_scattering(images: Tensor) -> Tensor:
    """A GPU adds up a pixel's gradients in no fixed order. Done in float64, that does not show."""
    return images.double() if images.is_cuda else images


def turned(ys: Tensor, xs: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Where these offsets from a centre lay before an anticlockwise turn, in radians."""
    return ys * angle.cos() + xs * angle.sin(), xs * angle.cos() - ys * angle.sin()
