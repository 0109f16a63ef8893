"""Making steps that were recorded on a few images fit any number of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from spillover.models.copies.recording import NoCopy, Recording, needed_steps


@dataclass(frozen=True)
class Grown:
    """A size that grows with the number of images."""

    fixed: int
    each_image: int


def grow_like(recording: Recording, larger: Recording) -> None:
    """Mark the sizes that differ in a recording of one image more."""
    count = len(recording.images.seen)

    def marked(own: Any, other: Any) -> Any:
        if type(own) is int and type(other) is int and own != other:
            return Grown(own - count * (other - own), other - own)
        if isinstance(own, Tensor) and own.shape != other.shape:
            raise NoCopy("its steps depend on the number of images")
        return own

    pairs = zip(list(needed_steps(recording)), list(needed_steps(larger)), strict=True)
    for (step, _), (other, _) in pairs:
        step.arguments = tree_map(marked, step.arguments, other.arguments)


def grow_first_axes(recording: Recording) -> None:
    """For a model that was exported for one number of images, which its shapes spell out."""
    count, growing = len(recording.images.seen), {recording.images}
    for step in recording.steps:
        grows = not growing.isdisjoint(step.inputs)
        if step.name in ("aten.view", "aten._unsafe_view", "aten.expand") and step.arguments[1]:
            tensor, (first, *rest), *others = step.arguments
            if step.name == "aten.expand" and not grows and first == count:
                first, grows = Grown(0, 1), True
            elif grows and first > 0:
                first = Grown(0, first // count)
            step.arguments = tensor, [first, *rest], *others
        if grows:
            growing.update(step.results)


class InBatches(nn.Module):
    """Gives a model the one number of images that it takes."""

    def __init__(self, model: Callable[[Tensor], Any], count: int) -> None:
        super().__init__()
        self.model, self.count = model, count

    def forward(self, images: Tensor) -> Any:
        if len(images) == self.count:
            return self.model(images)
        rows = torch.arange(len(images) + -len(images) % self.count, device=images.device)
        parts = [self.model(part) for part in images[rows % len(images)].split(self.count)]
        return tree_map(lambda *outputs: torch.cat(outputs)[: len(images)], *parts)
