"""The user's module or function as an encoder."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.models.black_box import Function
from spillover.models.classifier import to_pixels
from spillover.models.network import Network
from spillover.support.errors import InputError

_USUAL_NAMES = ("embedding", "embeddings", "image_embeds", "pooler_output")
_one_call_at_a_time = threading.RLock()


def own_encoder(given: Any) -> Network:
    if isinstance(given, type) or not callable(given):
        raise InputError(
            "An encoder is a torch module that takes N×3×H×W images in [0, 1], or a function of "
            f"N×H×W×3 uint8 arrays, which this {type(given).__name__} is not."
        )
    inner = given if isinstance(given, nn.Module) else Called(given)
    network = Network(_Rows(inner), classes=Classes(0)).eval()
    network.may_take_grey = inner is given
    return network


class Called(nn.Module):
    """A function of pixels, which has no gradients."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self._function = _Shared(function)

    def forward(self, images: Tensor) -> Tensor:
        return torch.as_tensor(self._function(to_pixels(images.detach()))).to(images, copy=True)


@dataclass(frozen=True)
class _Shared:
    """The user's function is never copied, called by two threads at once, or replayed on a GPU."""

    function: Function

    def __call__(self, pixels: NDArray[np.uint8]) -> Any:
        with _one_call_at_a_time:
            return self.function(pixels)

    def __deepcopy__(self, _memo: Any) -> Self:
        return self


class _Rows(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(images)
        if isinstance(output, Mapping):
            output = next((output[name] for name in _USUAL_NAMES if name in output), output)
        if not isinstance(output, Tensor):
            raise InputError(
                f"The encoder returned a {type(output).__name__}. Have it return N×D embeddings, "
                "alone or as `embedding` in a dict."
            )
        if output.ndim == len(images) == 1:
            # `squeeze` drops the axis of a single image.
            output = output[None]
        if output.ndim < 2 or output[0].numel() < 2:
            raise InputError(
                f"The encoder returned the shape {tuple(output.shape)} for {len(images)} images. "
                "Have it return a row of two or more numbers for each."
            )
        return output.flatten(1)
