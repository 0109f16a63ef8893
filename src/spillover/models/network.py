"""A torch module that takes [0, 1] images and gives logits, whatever is inside it."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.models.classifier import trial_images
from spillover.models.kernels.direct import separable
from spillover.models.outputs import candidates_in
from spillover.models.preparation.framing import framing_of, output_size
from spillover.models.preparation.processors import Processor
from spillover.support.errors import ModelError
from spillover.support.randomness import private_global_state

Size = tuple[int, int]
Module = TypeVar("Module", bound=nn.Module)
LUMA = (0.299, 0.587, 0.114)


class Network(nn.Module):
    """A backbone with its own differentiable resize and normalisation in front.

    Without an `input_size`, the backbone gets images at the size that they come in. With a
    `processor`, it gets what that would give it, and otherwise the whole image.
    """

    mean: Tensor
    std: Tensor
    may_take_grey = False
    """Whether to find that out by trying, even though its classes are known."""

    def __init__(
        self,
        backbone: nn.Module,
        *,
        input_size: Size | None = None,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        classes: Classes | None = None,
        processor: Processor | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.input_size = input_size
        self.classes = classes
        self.processor = processor
        self.processed_size = processor and output_size(processor)
        self.width: int | None = None
        """How many scores the backbone gives an image, once it has been tried."""
        self.has_rivals = False
        """Whether it has further outputs that could be scores."""
        self.layout = torch.contiguous_format
        self.autocasts = False
        self.takes_grey = bool(processor and processor.grey)
        self.gives_probabilities = False
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor, size: Size | None = None) -> Tensor:
        """Logits of N×3×H×W images, seen at `size` in place of the usual input size if given."""
        scores = next(iter(self.outputs(images, size).values())).to(images.dtype)
        count = images.shape[0]
        if scores.ndim < 2:
            # `squeeze` drops the axis of a single image, or of a single score.
            scores = scores.reshape(-1, self.width or (scores.numel() if count == 1 else 1))
        scores = scores.flatten(1)
        # An attack may multiply the rows inside the backbone.
        if scores.shape[0] < count or scores.shape[0] % count:
            raise ModelError(f"it returned {len(scores)} rows of scores for {count} images")
        if scores.shape[1] == 1:
            # A binary classifier's probability or logit of class 1.
            scores = torch.cat([1 - scores if self.gives_probabilities else 0 * scores, scores], 1)
        if self.gives_probabilities:
            return scores.clamp_min(torch.finfo(scores.dtype).tiny).log()
        return scores

    def outputs(self, images: Tensor, size: Size | None = None) -> dict[str, Tensor]:
        """Those of the backbone's that could be scores, by name. The first is taken."""
        # Only our own copies leave plain torch, since a user may trace or export this module.
        is_fast_copy = self.layout == torch.channels_last
        inputs = (
            self._framed(images, size or self.input_size, is_fast_copy) - self.mean
        ) / self.std
        if self.takes_grey:
            red, green, blue = inputs.split(1, 1)
            inputs = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
        if inputs.requires_grad and inputs.is_cpu and is_fast_copy:
            # With only three channels last, each step back to the images would go without vectors.
            inputs.register_hook(lambda slopes: slopes if slopes is None else slopes.contiguous())
        inputs = inputs.contiguous(memory_format=self.layout)
        if self.autocasts:
            # The cache of cast weights outlives a nested block, and would hide training's updates.
            with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
                return candidates_in(self.backbone(inputs))
        return candidates_in(self.backbone(inputs))

    def _framed(self, images: Tensor, size: Size | None, directly: bool) -> Tensor:
        if self.processor is None:
            return resize(images, size, directly)
        height, width = map(int, size_of(images))
        framing = framing_of(self.processor, (height, width), images.device, images.dtype)
        if self.input_size is None or size == self.processed_size:
            return framing.apply(images, directly)
        return resize(framing.cropped(images), size, directly)

    def frozen(self, sample: Tensor) -> "Network":
        network = copy_module(self).eval().requires_grad_(False).to(sample.device, sample.dtype)
        if network.classes is None:
            scores = _first_scores(network, sample[:1])
            first, *others = network.outputs(sample[:1]).values()
            network.width, network.has_rivals = first.numel(), bool(others)
            network.classes = Classes(scores.shape[1])
            network.gives_probabilities = _are_probabilities(network, sample, scores)
        elif network.may_take_grey:
            _first_scores(network, sample[:1])
            network.may_take_grey = False
        return network


def resize(images: Tensor, size: Size | None, directly: bool = False) -> Tensor:
    """Antialiased bilinear resizing, with no crop.

    As two matrix products, its backward pass is fast, repeatable and present on every device.
    """
    if size is None or images.shape[-2:] == size:
        return images
    rows, columns = (
        _resampling(old, new, images.device, images.dtype)
        for old, new in zip(images.shape[-2:], size, strict=True)
    )
    return separable(images, rows, columns, directly)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _resampling(old: int, new: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    identity = torch.eye(old, dtype=torch.float64)[None, None]
    matrix = F.interpolate(identity, (new, old), mode="bilinear", antialias=True)[0, 0]
    return matrix.to(dtype).to(device)


@torch.no_grad()
def copy_module(model: Module, shared: Mapping[int, Any] = {}) -> Module:
    """A deep copy, but for the objects in `shared`, which are keyed by their ids."""
    # `deepcopy` refuses tensors that carry a graph, such as an activation kept from the last call.
    detached = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, {**detached, **shared})


def copy_sharing_weights(network: Network) -> Network:
    """Rewrites replace parameters and never write into them, so copies can share them."""
    return copy_module(network, {id(weight): weight for weight in network.parameters()})


def frozen_copy(model: nn.Module, sample: Tensor) -> Network:
    """An eval-mode copy on the sample's device, which shares nothing with the caller's model."""
    return (model if isinstance(model, Network) else Network(model)).frozen(sample)


def _are_probabilities(network: Network, sample: Tensor, scores: Tensor) -> bool:
    if scores.shape[1] != 2 or scores[0, 0] != 0:
        return bool(scores.min() >= 0 and abs(scores.sum() - 1) < 1e-4)
    # One output may be a logit that is in [0, 1] by chance. On wild inputs, it would not stay.
    trials, outputs = trial_images(size_of(sample))[:, : sample.shape[1]].to(sample), [scores]
    for image in torch.cat([trials, (trials - 0.5) * 20]).split(1):
        with suppress(Exception):
            outputs.append(network(image))
    return not any(((output < 0) | (output > 1)).any() for output in outputs)


def _first_scores(network: Network, image: Tensor) -> Any:
    """A bare module's scores, from the image's grey version if it takes only one channel."""
    errors: list[Exception] = []
    for network.takes_grey in (False, True):
        try:
            scores = network(image)
        except (RuntimeError, ValueError, AssertionError) as error:
            errors.append(error)
        else:
            if len(scores) == 1:
                return scores
            errors.append(TypeError(f"the model returned {len(scores)} rows for one image"))
    raise errors[0]


@torch.no_grad()
@private_global_state()
def enlarged_size(network: Network, sample: Tensor, enlarged: Size) -> Size:
    """The size at which to see a padded `sample`: in proportion, if the network can run at that."""
    usual = network.input_size or size_of(sample)
    sides = zip(enlarged, usual, size_of(sample), strict=True)
    height, width = (round(side * own / plain) for side, own, plain in sides)
    try:
        return (height, width) if len(network(sample, (height, width))) == len(sample) else usual
    except (RuntimeError, ValueError, AssertionError):
        return usual


def size_of(images: Tensor) -> Size:
    return images.shape[2], images.shape[3]
