"""A network that attacks take gradients of."""

import threading
from collections.abc import Collection

import torch
from torch import Tensor, nn

from spillover.models.accelerate import FastNetwork, accelerate
from spillover.models.chunks import Chunker
from spillover.models.devices import Precision
from spillover.models.network import Size, enlarged_size, frozen_copy, size_of
from spillover.models.sites import Site, editing, find_head, find_site, trace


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
        self.calls = trace(self.original, sample)
        self._preparing = threading.Lock()
        self._sample = sample
        self._precision = precision
        self._fast: dict[frozenset[str], FastNetwork] = {}
        self._sizes: dict[Size, Size | None] = {size_of(sample): None}

    @property
    def class_count(self) -> int:
        assert self.original.classes is not None
        return self.original.classes.count

    def site(self, name: str) -> Site:
        return find_site(self.calls, name, self.class_count)

    def size_for(self, size: Size) -> Size | None:
        """The size at which to see images that a view has padded to `size`."""
        with self._preparing:
            if size not in self._sizes:
                self._sizes[size] = enlarged_size(self.original, self._sample, size)
            return self._sizes[size]

    def can_branch_at(self, site: Site) -> bool:
        """Whether all that follows depends on the site alone, so that its rows can multiply."""
        pair = self._sample.expand(2, -1, -1, -1)
        try:
            with editing(self.original, site, lambda rows: torch.cat([rows, rows])):
                return len(self.original(pair)) == 2 * len(pair)
        except RuntimeError:
            return False

    def fast(self, sites: Collection[Site] = ()) -> FastNetwork:
        """The accelerated copy in which `sites` can be tapped."""
        with self._preparing:
            head = find_head(self.calls, self.class_count)
            tapped = frozenset(site.path for site in sites if not head or site.path != head.path)
            if tapped not in self._fast:
                self._fast[tapped] = accelerate(
                    self.original,
                    self._sample,
                    bfloat16=self._precision == "auto",
                    head=head.path if head else None,
                    tapped=tapped,
                )
            return self._fast[tapped]

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        return torch.cat(
            [self.original(chunk).argmax(1) for chunk in images.split(self.chunker.size)]
        )
