"""Operations on each image of a batch."""

import torch
from torch import Tensor


def each_image(values: Tensor, batch: Tensor) -> Tensor:
    """One value an image, shaped to broadcast over `batch`."""
    return values.view(-1, *[1] * (batch.ndim - 1))


def mean_size(batch: Tensor) -> Tensor:
    """Each image's mean absolute value."""
    return batch.abs().mean(tuple(range(1, batch.ndim)))


def unit_mean(batch: Tensor) -> Tensor:
    """N(g) = g / mean|g|, for each image. Zero stays zero."""
    return batch / each_image(mean_size(batch).clamp_min(torch.finfo(batch.dtype).tiny), batch)


def to_floats(images: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A contiguous copy of uint8 or float images, with values in [0, 1]."""
    # Bytes reach a GPU sooner than the floats that they become.
    moved = images if images.is_floating_point() else images.to(device)
    floats = moved.to(device, dtype, copy=True, memory_format=torch.contiguous_format)
    return floats.clamp_(0, 1) if images.is_floating_point() else floats.div_(255)


def images_at_once(pixels: int, size: tuple[int, int], most: int) -> int:
    """The greatest power of two that fits in `pixels`, so that small batches tile large ones."""
    fitting = max(pixels // (size[0] * size[1]), 1)
    return min(1 << (fitting.bit_length() - 1), most)
