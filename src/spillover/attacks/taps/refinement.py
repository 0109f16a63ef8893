"""Another forward pass through a vision transformer."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import Tensor

from spillover.attacks.parts import Probe, Rows, State
from spillover.attacks.taps.backward import BackwardTap
from spillover.attacks.taps.transformer import NEEDS, blocks_in
from spillover.models.sites import Site, SiteMap
from spillover.support.specs import NonNegative, Probability

_DIVERSE_BLOCKS, _LAST_BLOCK = (0, 1, 4, 9, 11), 11


@dataclass
class _Outputs:
    """A step reads only the last step's, so that no chunk sees what another has written."""

    last: dict[Site, Tensor] = field(default_factory=dict)
    current: dict[Site, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class FPR(BackwardTap):
    """Random attention in five blocks, and momentum on the outputs of every block.

    In blocks 0, 1, 4, 9 and 11 of twelve, or at those shares of another depth, attention A becomes
    softmax(A ⊙ U(1 ± `spread`)). The outputs of attention and of the MLP become `own` · output +
    `carried` · (their detached value at the last step, in the image's first copy). With `optional`,
    it steps aside on other surrogates.

    Ren et al., "Improving Adversarial Transferability on Vision Transformers via Forward
    Propagation Refinement".
    """

    spread: NonNegative = 25.0
    own: NonNegative = 0.8
    carried: Probability = 0.3
    optional: bool = False

    needs = f"{NEEDS} that attends over the whole image"

    def sites_in(self, layout: SiteMap) -> Iterator[Site]:
        blocks = blocks_in(layout)
        diverse = {round(number * (len(blocks) - 1) / _LAST_BLOCK) for number in _DIVERSE_BLOCKS}
        for number, (attention, *outputs) in enumerate(blocks):
            if number in diverse:
                yield layout.site(attention, at="attention")
            yield from map(layout.site, outputs)

    def refresh(self, probe: Probe, state: State) -> None:
        state.memory[self.name] = _Outputs(state.memory.get(self.name, _Outputs()).current)

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        if rows.site.at == "attention":
            gains = rows.draws.uniform(
                *features.shape[1:], low=1 - self.spread, high=1 + self.spread
            )
            return (features * gains).softmax(-1).to(features.dtype)
        outputs, count = rows.state.memory[self.name], len(rows.state.clean)
        refined = self.own * features
        if rows.site in outputs.last:
            refined = refined.add(outputs.last[rows.site][rows.image], alpha=self.carried)
        # Other copies go to a spare row, since picking out the first would make a GPU wait.
        kept = outputs.current.setdefault(
            rows.site, features.new_empty(count + 1, *features.shape[1:])
        )
        kept.index_copy_(0, rows.image.where(rows.variant == 0, count), refined.detach())
        return refined
