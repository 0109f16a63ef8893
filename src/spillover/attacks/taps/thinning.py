"""A vision transformer whose MLPs have less of a say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from spillover.attacks.parts import Rows, Tap
from spillover.attacks.taps.backward import rewired
from spillover.attacks.taps.transformer import blocks_in
from spillover.models.encoders.head import CosineHead
from spillover.models.sites import Site, SiteMap
from spillover.models.surrogate import Surrogate
from spillover.support.specs import Probability


@dataclass(frozen=True)
class _MlpSite(Site):
    is_late: bool = False


@dataclass(frozen=True)
class Thin(Tap):
    """Scales each MLP's output, by `early` in the first half of the blocks and `late` in the rest.

    Its gradient is scaled by `backward` as well. It does nothing on other surrogates, nor on
    encoders, whose embeddings must stay comparable with their prompts or gallery.
    """

    early: Probability = 0.85
    late: Probability = 0.6
    backward: Probability = 0.65

    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        return [site for layout in surrogate.layouts for site in _ends_of_mlps(layout)]

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        assert isinstance(rows.site, _MlpSite)
        keep = self.late if rows.site.is_late else self.early
        return rewired(features, lambda g: keep * self.backward * g, lambda x: keep * x)


def _ends_of_mlps(layout: SiteMap) -> Iterator[Site]:
    if any(isinstance(module, CosineHead) for module in layout.modules.values()):
        return
    blocks = blocks_in(layout)
    for number, (*_, mlp) in enumerate(blocks):
        yield _MlpSite(layout.site(mlp).path, is_late=2 * number >= len(blocks))
