"""JPEG-like quantisation with a table chosen for networks rather than for eyes."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import dct
from torch import Tensor

from spillover.defences.base import Filter, Pixels
from spillover.support.specs import Positive

_BLOCK = 8
_DCT = torch.from_numpy(dct(np.eye(_BLOCK), axis=0, norm="ortho"))


@dataclass(frozen=True)
class FeatureDistillation(Filter):
    """Quantise the DCT of each 8×8 block, as JPEG does, with a nearly flat table.

    The orthonormal DCT of each RGB channel, on values from 0 to 255, is rounded to multiples of
    `low_step` in the 4×4 lowest frequencies and of `high_step` elsewhere, and is then inverted.

    Liu et al. 2019, "Feature Distillation: DNN-Oriented JPEG Compression Against Adversarial
    Examples".
    """

    low_step: Positive = 25.0
    high_step: Positive = 30.0

    def apply(self, pixels: Pixels) -> Pixels:
        _, height, width, _ = pixels.shape
        planes = torch.tensor(pixels).permute(0, 3, 1, 2).contiguous().double()
        planes = F.pad(planes, (0, -width % _BLOCK, 0, -height % _BLOCK), mode="replicate")

        steps = torch.full((_BLOCK, _BLOCK), self.high_step, dtype=torch.float64)
        steps[:4, :4] = self.low_step
        steps = steps.tile(planes.shape[2] // _BLOCK, planes.shape[3] // _BLOCK)

        quantised = _round_(_transform_blocks(planes, _DCT).div_(steps)).mul_(steps)
        levels = _round_(_transform_blocks(quantised, _DCT.T)).clamp_(0, 255).byte()
        return levels[:, :, :height, :width].permute(0, 2, 3, 1).contiguous().numpy()


def _transform_blocks(planes: Tensor, basis: Tensor) -> Tensor:
    """Replace each block B by basis · B · basisᵀ."""
    strips = basis @ planes.reshape(-1, _BLOCK, planes.shape[3])
    return (strips.reshape(-1, _BLOCK) @ basis.T).view(planes.shape)


def _round_(values: Tensor) -> Tensor:
    # Exact halves are common here. The margin sends them all up, where otherwise the last bit of
    # a matrix product, which can vary with the batch, would decide.
    return values.add_(0.5 + 1e-9).floor_()
