"""What a network predicts when its features are transformed, from one pass through its trunk."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from spillover.models.sites import editing
from spillover.models.surrogate import Surrogate
from spillover.randomness import Draws

Edit = Callable[[Tensor, Draws], Tensor]
_VALUES_AT_ONCE = 2**22


def predict_transformed(
    surrogate: Surrogate, site_name: str, edits: Sequence[Edit], images: Tensor, draws: Draws
) -> tuple[Tensor, Tensor]:
    """The N clean predictions, and edits × N × variants predictions under each edit.

    Every edit gets the same draws, so that differences between them are not noise.
    """
    site = surrogate.site(site_name)
    fast = surrogate.fast([site])

    def answers(inputs: Tensor, edit: Callable[[Tensor], Tensor]) -> Tensor:
        with fast.borrowed() as network, editing(network, site, edit), torch.no_grad():
            return torch.argmax(network(inputs), 1)

    def predict(rows: slice) -> tuple[Tensor, Tensor]:
        cached: list[Tensor] = []

        def keep(features: Tensor) -> Tensor:
            cached.append(features.clone())
            return features

        def finish(group: Sequence[Edit]) -> Tensor:
            # One image drives the trunk, and the edited features take its place at the site.
            edited = torch.cat([edit(cached[0], draws[rows]) for edit in group])
            return answers(images[:1], lambda _: edited)

        clean = answers(images[rows], keep)
        together = max(_VALUES_AT_ONCE // cached[0].numel(), 1)
        changed = [finish(edits[at : at + together]) for at in range(0, len(edits), together)]
        return clean, torch.cat(changed).view(len(edits), len(clean), -1)

    clean, changed = zip(*surrogate.chunker.map(predict, len(images)), strict=True)
    return torch.cat(clean), torch.cat(changed, 1)
