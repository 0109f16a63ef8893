"""The one place where an attack calls the surrogate."""

import math
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from spillover.attacks.objectives import margin
from spillover.attacks.parts import Part, Rows, State, View
from spillover.attacks.recipe import Recipe
from spillover.errors import InputError
from spillover.models.network import size_of
from spillover.models.sites import editing
from spillover.models.surrogate import Surrogate


class SurrogateGradient:
    """The objective's input gradient, averaged over a recipe's copies of each image.

    Copies of all images form one list of rows, which goes through the network a chunk at a time.
    """

    def __init__(self, surrogate: Surrogate, recipe: Recipe) -> None:
        self._recipe, self._chunker = recipe, surrogate.chunker
        self._views = [part for part in recipe.parts if isinstance(part, View)]
        self._taps = recipe.tap_sites(surrogate)
        self.fast = surrogate.fast([site for _, site in self._taps])
        self._copies, self._size_for = recipe.copies, surrogate.size_for

    def __call__(self, images: Tensor, state: State) -> Tensor:
        count = len(images)
        totals = torch.zeros_like(images), images.new_zeros(count), images.new_zeros(count)
        work = partial(self._chunk, images.detach(), state)
        # Rows run through the batch once for each copy, so every image's sum has the same order.
        for chunk, found in self._chunker.map(work, count * self._copies):
            for start in range(chunk.start - chunk.start % count, chunk.stop, count):
                low, high = max(start, chunk.start), min(start + count, chunk.stop)
                for total, rows in zip(totals, found, strict=True):
                    total[low - start : high - start] += rows[
                        low - chunk.start : high - chunk.start
                    ]
        state.passes += self._copies
        gradient, state.loss, state.margin = (total.div_(self._copies) for total in totals)
        return gradient

    def _chunk(self, images: Tensor, state: State, chunk: slice) -> tuple[slice, list[Tensor]]:
        numbers = torch.arange(chunk.start, chunk.stop, device=images.device)
        image, copy = numbers % len(images), numbers // len(images)
        inputs = images[image].requires_grad_()
        viewed = inputs
        for view in self._views:
            viewed = view(viewed, self._rows(view, state, image, copy))
        with self.fast.borrowed() as network, ExitStack() as taps:
            for tap, site in self._taps:
                edit = partial(tap, rows=self._rows(tap, state, image, copy, site.path))
                taps.enter_context(editing(network, site, edit))
            logits = network(viewed, self._size_for(size_of(viewed)))
        variants = len(logits) // len(inputs)
        labels = state.labels[image].repeat_interleave(variants)
        loss = self._recipe.objective(logits, labels, state.targeted).view(-1, variants).mean(1)
        if not loss.requires_grad:
            raise InputError(
                "The surrogate gives no gradient: its output is detached from its input. Remove "
                "any no_grad, detach or NumPy step from it, or use it as a target instead."
            )
        (gradient,) = torch.autograd.grad(loss.sum(), inputs, materialize_grads=True)
        margins = margin(logits.detach(), labels, state.targeted).view(-1, variants).mean(1)
        return chunk, [gradient, loss.detach(), margins]

    def _rows(self, part: Part, state: State, image: Tensor, copy: Tensor, *labels: str) -> Rows:
        earlier = self._recipe.parts[: self._recipe.parts.index(part)]
        own_copy = copy // math.prod(other.copies for other in earlier) % part.copies
        # The count of passes tells apart the steps, and an estimator's calls within a step.
        shared = state.draws[image].fork(part.name, state.passes, *labels)
        return Rows(state, image, own_copy, shared.fork(copy=copy), shared)
