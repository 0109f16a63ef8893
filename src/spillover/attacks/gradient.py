"""The gradient of a recipe's objective, through its views and taps."""

import math
from collections.abc import Callable, Sequence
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
from spillover.models.surrogate import Surrogate, logits_apart
from spillover.support.errors import InputError

_OWN_LABELS = "own labels"


class SurrogateGradient:
    """The objective's input gradient, averaged over a recipe's copies of each image.

    Copies of all images form one list, which goes through the network a chunk at a time. Copies
    whose logits are fused count as one entry of that list, so that no chunk parts them. An
    ensemble of unlike members has a loss for each, and their mean is raised.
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

    def prepare(self, state: State) -> None:
        """A member that lacks the ensemble's classes is led away from its own clean answers."""
        state.members, ensemble = self.fast.members, self._surrogate.ensemble
        strangers = [
            k for k in range(state.members) if ensemble and not ensemble.has_the_classes(k)
        ]
        if not strangers:
            return
        if state.targeted and not any(isinstance(tap, FeatureObjective) for tap, _ in self._taps):
            raise InputError(
                f"Member {strangers[0] + 1} of the ensemble lacks the first one's classes, so it "
                "has no class to reach. Leave it out, or aim at an image with imitate or m-attack."
            )
        with torch.no_grad():
            found = logits_apart(self.fast, strangers, state.clean)
        answers = (logits.argmax(1) for logits in found)
        state.memory[_OWN_LABELS] = dict(zip(strangers, answers, strict=True))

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
        state.passes += self._copies * self._fused * (len(self._apart(state)) or self.fast.members)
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
        rows = partial(self._rows, state, image, copy)
        outputs, feature_losses = self._forward(inputs, rows, self._apart(state))

        losses, margins = [], []
        for member, logits in outputs.items():
            logits = logits.unflatten(0, (entries, fused, -1)).mean(1).flatten(0, 1)
            scored = image[::fused].repeat_interleave(len(logits) // entries)
            own = state.memory.get(_OWN_LABELS, {}).get(member)
            labels = (state.labels if own is None else own)[scored]
            margins.append(margin(logits.detach(), labels, state.targeted))
            if not feature_losses:
                losses.append(
                    self._objective.losses(logits, scored, state)
                    if own is None
                    else self._objective(logits, labels, state.targeted)
                )
        loss = _total(feature_losses, entries) if feature_losses else _mean(losses, entries)
        parameters = state.parameters()
        gradient, *slopes = gradients(loss, [inputs, *parameters])
        if fused > 1:
            gradient = gradient.unflatten(0, (entries, fused)).sum(1)
        found = [gradient, loss.detach(), _mean(margins, entries)]
        return chunk, found, [*zip(parameters, slopes, strict=True)]

    def _apart(self, state: State) -> Sequence[int]:
        """The members that each have a loss of their own, or none if the surrogate has one."""
        if not (ensemble := self._surrogate.ensemble):
            return []
        if state.member is not None:
            return [state.member]
        return range(self.fast.members) if ensemble.averages_losses else []

    def _forward(
        self, images: Tensor, rows: Callable[..., Rows], apart: Sequence[int]
    ) -> tuple[dict[int | None, Tensor], list[Tensor]]:
        """The logits, by member if they stay apart, and a feature objective's losses."""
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
        size = self._size_for(size_of(images))
        if not apart:
            return {None: self.fast(images, edits, size)}, losses
        found = logits_apart(self.fast, apart, images, edits, size)
        return dict(zip(apart, found, strict=True)), losses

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


def _total(values: list[Tensor], entries: int) -> Tensor:
    """For each entry: the mean over its rows, summed over the list."""
    return torch.stack([each.view(entries, -1).mean(1) for each in values]).sum(0)


def _mean(values: list[Tensor], entries: int) -> Tensor:
    return _total(values, entries) / len(values)
