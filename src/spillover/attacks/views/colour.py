"""A view that changes the colours, as torchvision's adjustments do, but differently in each row."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spillover.attacks.parts import Rows, View
from spillover.support.tensors import each_image

_OPERATIONS = range(5)
_FLIP, _CONTRAST, _BRIGHTNESS, _SATURATION, _HUE = _OPERATIONS


@dataclass(frozen=True)
class Recolour(View):
    """One of five operations, with equal chances, as in S4ST.

    They are a flip on either axis; contrast, brightness or saturation times U(0, 2); and a shift of
    the hue by up to half a turn.
    """

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        operation = each_image(rows.draws.integers(len(_OPERATIONS)), images)
        amount = rows.draws.uniform(1, 1, 1).to(images.dtype)
        red, green, blue = images.split(1, 1)
        grey = 0.2989 * red + 0.587 * green + 0.114 * blue
        anchor = grey.where(operation == _SATURATION, grey.mean((2, 3), keepdim=True))
        anchor = anchor * (operation != _BRIGHTNESS)
        scaled = (anchor + 2 * amount * (images - anchor)).clamp(0, 1)
        recoloured = _shifted_hue(images, amount - 0.5).where(operation == _HUE, scaled)
        flipped = images.flip(3).where(amount < 0.5, images.flip(2))
        return flipped.where(operation == _FLIP, recoloured)


def _shifted_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    top = images.amax(1, keepdim=True)
    chroma = top - images.amin(1, keepdim=True)
    # A grey pixel has no hue, and keeps its colour whichever it is given.
    span = chroma.where(chroma > 1e-6, 1)
    others = ((blue - red) / span + 2).where(top == green, (red - green) / span + 4)
    sixths = ((green - blue) / span).where(top == red, others) + 6 * turns
    phase = (sixths + torch.arange(5, 0, -2, device=images.device).view(3, 1, 1)) % 6
    return top - chroma * torch.minimum(phase, 4 - phase).clamp(0, 1)
