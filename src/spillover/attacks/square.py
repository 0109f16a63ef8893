"""The Square attack, which needs scores and no gradients."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import torch
from torch import Tensor

from spillover.attacks.objectives import margin
from spillover.attacks.parts import Query, Scores, State
from spillover.models.classifier import has_answer
from spillover.support.specs import Probability
from spillover.support.tensors import each_image

# The square's area halves after each of these queries, out of 10,000.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_MOST_LOST = 0.2


@dataclass(frozen=True)
class Square(Query):
    """From vertical stripes of ±ε, repaint one random square a query, and keep it if it helps.

    The first squares cover the share `p` of the image. An image stops once it fools the model.
    Example: `square:queries=5000`.

    Andriushchenko et al., "Square Attack: a Query-Efficient Black-Box Adversarial Attack via Random
    Search".
    """

    p: Probability = 0.8

    linf_only = True

    def __call__(self, scores: Scores, state: State) -> Tensor:
        clean, eps = state.clean, state.threat.eps
        channels, (height, width) = state.threat.channels(clean), clean.shape[2:]

        lost = torch.zeros(len(clean), device=clean.device)

        def margin_at(change: Tensor, rows: Tensor) -> Tensor:
            logits = scores((clean[rows] + change).clamp_(0, 1))
            # A query that got no answer is neither a success nor a step toward one.
            margins, answered = logits.new_full((len(rows),), torch.inf), has_answer(logits)
            lost[rows] += ~answered
            if answered.any():
                margins[answered] = margin(logits, state.labels[rows], state.targeted)[answered]
            return margins

        stripes = state.draws.fork("stripes").signs(channels, 1, width).to(clean) * eps
        changes = stripes.repeat(1, 1, height, 1)
        margins = margin_at(changes, torch.arange(len(clean), device=clean.device))
        informed = torch.zeros_like(margins, dtype=torch.bool)
        for query in range(1, self.queries):
            if not len(rows := (margins >= 0).nonzero()[:, 0]):
                break
            draws, side = state.draws[rows].fork("square", query), self._side(query, height, width)
            down, across = (
                torch.arange(length, device=clean.device)
                - draws.integers(length - side + 1)[:, None]
                for length in (height, width)
            )
            inside = ((down >= 0) & (down < side))[:, None, :, None] & (
                (across >= 0) & (across < side)
            )[:, None, None]
            colour, current = draws.signs(channels, 1, 1).to(clean) * eps, changes[rows]
            # A square that has this colour already would waste the query.
            same = ((current == colour) | ~inside).flatten(1).all(1)
            proposed = colour.where(~each_image(same, colour), -colour).where(inside, current)
            better = (found := margin_at(proposed, rows)) < margins[rows]
            informed[rows] |= (found - margins[rows]).nan_to_num(0, 0, 0) != 0
            changes[rows[better]], margins[rows[better]] = proposed[better], found[better]
        state.unanswered = (lost > _MOST_LOST * self.queries) & (margins >= 0)
        if self.queries > 1:
            state.dead = ~informed & (margins >= 0)
        return (clean + changes).clamp_(0, 1)

    def _side(self, query: int, height: int, width: int) -> int:
        share = self.p / 2 ** bisect_left(_HALVINGS, query * 10_000 // self.queries)
        return max(min(round(math.sqrt(share * height * width)), height - 1, width - 1), 1)
