"""Making steps that were recorded on a few images fit any number of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from spillover.models.copies.recording import NoCopy, Recording, Value, needed_steps

_VARYING = "its steps differ from call to call, or some are taken outside torch"


@dataclass(frozen=True)
class Grown:
    """A size that grows with the number of images."""

    fixed: int
    each_image: int


def compare(recording: Recording, other: Recording) -> None:
    """See that other images take the same steps. If they are one more, mark the sizes that grow."""
    count = len(recording.images.seen)
    grows = len(other.images.seen) > count

    def marked(own: Any, theirs: Any) -> Any:
        if grows and type(own) is int and type(theirs) is int and own != theirs:
            return Grown(own - count * (theirs - own), theirs - own)
        if not _is_same(own, theirs):
            raise NoCopy(_VARYING)
        return own

    steps, others = ([step for step, _ in needed_steps(each)] for each in (recording, other))
    if [step.operator for step in steps] != [step.operator for step in others]:
        raise NoCopy(_VARYING)
    for step, theirs in zip(steps, others, strict=True):
        step.arguments = tree_map(marked, step.arguments, theirs.arguments)


def _is_same(own: Any, theirs: Any) -> bool:
    if isinstance(own, Tensor) and isinstance(theirs, Tensor):
        return own is theirs or torch.equal(own, theirs)
    return isinstance(own, Value | torch.ScriptObject) or repr(own) == repr(theirs)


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
