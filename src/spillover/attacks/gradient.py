"""The gradient of a recipe's objective, through its views and taps."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spillover.attacks.objectives import margin
from spillover.attacks.parts import FeatureObjective, Part, Rows, Sited, State
from spillover.attacks.probe import Probe, gradients
from spillover.attacks.recipe import Recipe
from spillover.models.network import size_of
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate


class SurrogateGradient:
    """The objective's input gradient, averaged over a recipe's copies of each image.

    Copies of all images form one list, which goes through the network a chunk at a time. Copies
    whose logits are fused count as one entry of that list, so that no chunk parts them.
    """

    def __init__(self, surrogate: Surrogate, recipe: Recipe) -> None:
        self._views, self._objective = recipe.views, recipe.objective
        self._taps = recipe.tap_sites(surrogate)
        self.fast = surrogate.fast([site for _, site in self._taps])
        self._surrogate = surrogate
        self._chunker, self._size_for = surrogate.chunker, surrogate.size_for
        fusing: list[Part] = [view for view in self._views if view.fuses]
        self._fused = math.prod(view.copies for view in fusing)
        self._copies = recipe.copies // self._fused
        # A row's number among its image's copies has a digit for each part, the fusing ones lowest.
        self._digits, place = {}, 1
        for part in sorted(recipe.parts, key=lambda part: part not in fusing):
            self._digits[part.name] = place, part.copies
            place *= part.copies

    def probe(self, part: Part, state: State) -> Probe:
        def losses(logits: Tensor) -> Tensor:
            image = torch.arange(len(state.clean), device=logits.device)
            return self._objective.losses(logits, image, state)

        sites = [site for tap, site in self._taps if tap is part]
        return Probe(self._surrogate, self.fast, sites, state, losses)

    def __call__(self, images: Tensor, state: State) -> Tensor:
        count = len(images)
        totals = torch.zeros_like(images), images.new_zeros(count), images.new_zeros(count)
        work = partial(self._chunk, images.detach(), state)
        # Rows run through the batch once for each copy, so every image's sum has the same order.
        for chunk, found, learned in self._chunker.map(work, count * self._copies):
            for parameter, slope in learned:
                earlier = 0 if parameter.grad is None else parameter.grad
                parameter.grad = slope / self._copies + earlier
            for start in range(chunk.start - chunk.start % count, chunk.stop, count):
                low, high = max(start, chunk.start), min(start + count, chunk.stop)
                for total, rows in zip(totals, found, strict=True):
                    total[low - start : high - start] += rows[
                        low - chunk.start : high - chunk.start
                    ]
        state.passes += self._copies * self._fused * self.fast.members
        gradient, state.loss, state.margin = (total.div_(self._copies) for total in totals)
        return gradient

    def _chunk(
        self, images: Tensor, state: State, chunk: slice
    ) -> tuple[slice, list[Tensor], list[tuple[Tensor, Tensor]]]:
        fused, entries = self._fused, chunk.stop - chunk.start
        numbers = torch.arange(chunk.start * fused, chunk.stop * fused, device=images.device)
        image = numbers // fused % len(images)
        copy = numbers // fused // len(images) * fused + numbers % fused
        inputs = images.index_select(0, image).requires_grad_()
        logits, feature_losses = self._forward(inputs, partial(self._rows, state, image, copy))

        logits = logits.unflatten(0, (entries, fused, -1)).mean(1).flatten(0, 1)
        scored = image[::fused].repeat_interleave(len(logits) // entries)
        labels = state.labels[scored]
        losses = feature_losses or [self._objective.losses(logits, scored, state)]
        loss = torch.stack([each.view(entries, -1).mean(1) for each in losses]).sum(0)
        parameters = state.parameters()
        gradient, *slopes = gradients(loss, [inputs, *parameters])
        if fused > 1:
            gradient = gradient.unflatten(0, (entries, fused)).sum(1)
        margins = margin(logits.detach(), labels, state.targeted).view(entries, -1).mean(1)
        return chunk, [gradient, loss.detach(), margins], [*zip(parameters, slopes, strict=True)]

    def _forward(self, images: Tensor, rows: Callable[..., Rows]) -> tuple[Tensor, list[Tensor]]:
        """The logits, and a feature objective's losses at each of its sites."""
        losses: list[Tensor] = []
        scratch: dict[str, Any] = {}

        def visit(part: Sited, site: Site, features: Tensor) -> Tensor:
            # An earlier tap may have multiplied the rows.
            repeats = max(len(features) // len(images), 1)
            result = part(features, rows(part, repeats, site=site, scratch=scratch))
            if isinstance(part, FeatureObjective):
                losses.append(result)
                return features.detach().clone()
            return result

        for view in self._views:
            images = view(images, rows(view, scratch=scratch))
        edits = [(site, partial(visit, part, site)) for part, site in self._taps]
        return self.fast(images, edits, self._size_for(size_of(images))), losses

    def _rows(
        self, state: State, image: Tensor, copy: Tensor, part: Part, repeats: int = 1, **where: Any
    ) -> Rows:
        variant = copy
        if repeats > 1:
            variant = (
                copy[:, None] * repeats + torch.arange(repeats, device=copy.device)
            ).flatten()
            image, copy = image.repeat_interleave(repeats), copy.repeat_interleave(repeats)
        place, copies = self._digits[part.name]
        site = where.get("site")
        labels = [site.path, *([site.call] if site.call else [])] if site else []
        # The count of passes tells apart the steps, and an estimator's calls within a step.
        shared = state.draws[image].fork(part.name, state.passes, *labels)
        own = copy // place % copies
        return Rows(state, image, own, shared.fork(copy=copy), shared, variant=variant, **where)
