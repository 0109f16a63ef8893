"""Views that disturb values and leave pixels in place."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.fft import dct
from torch import Tensor

from spillover.attacks.limits import Copies
from spillover.attacks.parts import Rows, View
from spillover.models.kernels.direct import separable
from spillover.support.geometry import LEVELS
from spillover.support.specs import NonNegative, Positive, Probability


@dataclass(frozen=True)
class SSM(View):
    """Copies IDCT(DCT(x + Gaussian(ε)) ⊙ U(1 ± `rho`)), each a pass a step.

    The gradient is taken at the copy, not through the transformation.

    Long et al., "Frequency Domain Model Augmentation for Adversarial Attack".
    """

    copies: Copies = 20
    rho: Probability = 0.5

    moves_pixels = False

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        shape, plain = images.shape[1:], images.detach()
        down, across = (_cosines(side, images.device, images.dtype) for side in shape[1:])
        noisy = plain.add(rows.draws.normal(*shape), alpha=rows.state.pixel_eps)
        gains = rows.draws.uniform(*shape, low=1 - self.rho, high=1 + self.rho)
        spectrum = separable(noisy, down, across) * gains
        return images + (separable(spectrum, down.T, across.T) - plain)


@lru_cache(maxsize=8)
def _cosines(side: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(dct(np.eye(side), axis=0, norm="ortho"), dtype=dtype, device=device)


@dataclass(frozen=True)
class Jitter(View):
    """c ⊙ (x + U(±`noise` · ε)), with c from U(1 ± `gain`) for each channel.

    That is then blended with mid-grey, whose weight is drawn from U(0, `fade`).
    """

    noise: NonNegative = 1.5
    gain: Probability = 0.0
    fade: Probability = 0.0

    moves_pixels = False

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        gains = rows.draws.uniform(images.shape[1], 1, 1, low=1 - self.gain, high=1 + self.gain)
        if reach := self.noise * rows.state.pixel_eps:
            images = images + rows.draws.uniform(*images.shape[1:], low=-reach, high=reach)
        faded = rows.draws.uniform(1, 1, 1, high=self.fade)
        return images * (gains * (1 - faded)) + LEVELS["grey"] * faded


@dataclass(frozen=True)
class Damp(View):
    """x₀ + `shown` · (x − x₀): the surrogate sees only a share of the perturbation.

    It stands in for a target, on which the perturbation has less effect, so the attack keeps
    working on the image's true features after the surrogate is fooled.
    """

    shown: Annotated[Positive, Field(le=1)] = 0.5

    moves_pixels = False
    order = -1

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        return rows.state.clean[rows.image].lerp(images, self.shown)


@dataclass(frozen=True)
class Repeat(View):
    """The image itself, `draws` times, so that a random model's gradient is averaged.

    Athalye et al., "Synthesizing Robust Adversarial Examples". Example: `apgd+repeat:draws=20`.
    """

    draws: Copies = 8

    moves_pixels = False

    @property
    def copies(self) -> int:
        return self.draws

    @property
    def sample_setting(self) -> str:
        return "draws"

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        return images
