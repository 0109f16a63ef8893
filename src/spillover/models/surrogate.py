"""A network that attacks take gradients of."""

import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from spillover.models.encoders.head import CosineHead
from spillover.models.ensemble import Ensemble, members_of
from spillover.models.fast.accelerate import FastNetwork, accelerate
from spillover.models.fast.folding import folding_changes
from spillover.models.network import Size, enlarged_size, frozen_copy, size_of
from spillover.models.runtime.chunks import Chunker
from spillover.models.runtime.devices import Precision
from spillover.models.sites import Edit, Site, SiteMap, editing


class Surrogate:
    """A frozen copy of a model, with the fast copies that are made from it on demand.

    `sample` is one real image: fast copies are checked on it, and it sets device and float type.
    """

    def __init__(
        self, model: nn.Module, sample: Tensor, precision: Precision, chunk: int | None = None
    ) -> None:
        self.original = frozen_copy(model, sample)
        self.device, self.dtype = sample.device, sample.dtype
        self.chunker = Chunker.for_network(self.original, sample, chunk)
        paths = {module: path for path, module in self.original.backbone.named_modules()}
        self.layouts = [SiteMap(m, sample, paths[m.backbone]) for m in members_of(self.original)]
        """One for each member of an ensemble."""
        self.ensemble = self.original if isinstance(self.original, Ensemble) else None
        self._preparing = threading.Lock()
        self._sample = sample
        self._precision = precision
        self._fast: dict[frozenset[str], FastNetwork] = {}
        self._sizes: dict[Size, Size | None] = {size_of(sample): None}

    @property
    def class_count(self) -> int:
        assert self.original.classes is not None
        return self.original.classes.count

    def sites(self, name: str) -> list[Site]:
        """The site of this name in each member."""
        return [layout.find(name) for layout in self.layouts]

    def class_vectors(self, member: int) -> Tensor | None:
        """For each class, the direction of a member's embedding that favours it, if it has one."""
        head, ensemble = self.layouts[member].head, self.ensemble
        if head is None or (ensemble and not ensemble.has_the_classes(member)):
            return None
        layer: Any = self.original.backbone.get_submodule(head.path)
        if isinstance(layer, CosineHead):
            vectors = layer.vectors
        else:
            weights = layer.weight.flatten(1)
            # A single output favours class 1.
            weights = weights if len(weights) > 1 else torch.cat([-weights, weights])
            vectors = weights - weights.mean(0)
        return ensemble.in_order(member, vectors.T).T if ensemble else vectors

    def size_for(self, size: Size) -> Size | None:
        """The size at which to see images that a view has padded to `size`."""
        with self._preparing:
            if size not in self._sizes:
                self._sizes[size] = enlarged_size(self.original, self._sample, size)
            return self._sizes[size]

    def can_branch_at(self, sites: Collection[Site]) -> bool:
        """Whether all that follows depends on the sites alone, so that their rows can multiply."""
        pair = self._sample.expand(2, -1, -1, -1)
        doubling = [(site, lambda rows: torch.cat([rows, rows])) for site in sites]
        try:
            with self._preparing, editing(self.original, doubling):
                return len(self.original(pair)) == 2 * len(pair)
        except (RuntimeError, ValueError, AssertionError):
            return False

    def in_order(self, sites: Collection[Site]) -> list[Site]:
        """The sites in the order in which a forward pass reaches them."""
        reached: list[Site] = []

        def note(site: Site, features: Tensor) -> Tensor:
            reached.append(site)
            return features

        notes = [
            (site if site.at == "output" else replace(site, at="input"), partial(note, site))
            for site in sites
        ]
        with self._preparing, editing(self.original, notes):
            self.original(self._sample)
        return reached

    def fast(self, sites: Collection[Site] = ()) -> FastNetwork:
        """The accelerated copy in which `sites` can be tapped."""
        tapped = frozenset(site.path for site in sites if folding_changes(self.original, site))
        with self._preparing:
            if tapped not in self._fast:
                self._fast[tapped] = accelerate(
                    self.original,
                    self._sample,
                    bfloat16=self._precision == "auto",
                    head=[layout.head.path for layout in self.layouts if layout.head],
                    tapped=tapped,
                )
            return self._fast[tapped]

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        return torch.cat(
            [self.original(chunk).argmax(1) for chunk in images.split(self.chunker.size)]
        )


def logits_apart(
    fast: FastNetwork,
    members: Iterable[int],
    images: Tensor,
    edits: Sequence[tuple[Site, Edit]] = (),
    size: Size | None = None,
) -> list[Tensor]:
    """Like a call of an ensemble's fast copy, but it runs only these members, and joins nothing."""
    with fast.edited(edits) as ensemble:
        assert isinstance(ensemble, Ensemble)
        return [ensemble.logits_of(member, images, size) for member in members]
