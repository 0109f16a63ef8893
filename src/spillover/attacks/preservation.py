"""What a network predicts when its features are transformed, from one pass through its trunk."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate
from spillover.support.randomness import Draws

Edit = Callable[[Tensor, Draws], Tensor]
_VALUES_AT_ONCE = 2**22


def predict_transformed(
    surrogate: Surrogate, site_name: str, edits: Sequence[Edit], images: Tensor, draws: Draws
) -> tuple[Tensor, Tensor]:
    """The N clean predictions, and edits × N × variants predictions under each edit.

    Every edit gets the same draws, so that differences between them are not noise.
    """
    sites = surrogate.sites(site_name)
    fast = surrogate.fast(sites)

    @torch.no_grad()
    def answers(inputs: Tensor, edit: Callable[[Site, Tensor], Tensor]) -> Tensor:
        return fast(inputs, [(site, partial(edit, site)) for site in sites]).argmax(1)

    def predict(rows: slice) -> tuple[Tensor, Tensor]:
        cached: dict[Site, Tensor] = {}

        def keep(site: Site, features: Tensor) -> Tensor:
            cached[site] = features.clone()
            return features

        def swap(group: Sequence[Edit], site: Site, _features: Tensor) -> Tensor:
            own = draws if site == sites[0] else draws.fork(site.path)
            return torch.cat([edit(cached[site], own[rows]) for edit in group])

        clean = answers(images[rows], keep)
        together = max(_VALUES_AT_ONCE // sum(map(Tensor.numel, cached.values())), 1)
        # One image drives the trunk, and the edited features take its place at the site.
        changed = [
            answers(images[:1], partial(swap, edits[at : at + together]))
            for at in range(0, len(edits), together)
        ]
        return clean, torch.cat(changed).view(len(edits), len(clean), -1)

    clean, changed = zip(*surrogate.chunker.map(predict, len(images)), strict=True)
    return torch.cat(clean), torch.cat(changed, 1)
