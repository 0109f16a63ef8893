"""The Square attack, which needs scores and no gradients."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import torch
from torch import Tensor

from spillover.attacks import square_moves
from spillover.attacks.objectives import margin
from spillover.attacks.parts import Query, Scores, State
from spillover.models.classifier import has_answer
from spillover.models.runtime.devices import rounding
from spillover.support.specs import Probability

# The square's area halves after each of these queries, out of 10,000.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_MOST_LOST = 0.2


@dataclass(frozen=True)
class Square(Query):
    """Repaint one random square a query, and keep it if it helps.

    Under L∞ it starts from vertical stripes of ±ε. Under L2 it starts from a grid of bumps, and
    moves a second square's share of the budget into the first. The first squares cover the share
    `p` of the image. An image stops once it fools the model. Example: `square:queries=5000`.

    Andriushchenko et al., "Square Attack: a Query-Efficient Black-Box Adversarial Attack via Random
    Search".
    """

    p: Probability = 0.8

    def __call__(self, scores: Scores, state: State) -> Tensor:
        clean, threat, ball = state.clean, state.threat, state.threat.pattern_ball
        moves = square_moves.Flat(ball.eps) if ball.each_pixel else square_moves.Bumps(ball.eps)
        covered = threat.under_pattern(clean)
        height, width = covered.shape[2:]
        lost = torch.zeros(len(clean), device=clean.device)
        state.queries = asked = torch.zeros_like(lost, dtype=torch.int64)

        def margins_of(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            answered = has_answer(logits := scores(images))
            # A query that got no answer is neither a success nor a step toward one.
            found = logits.new_full((len(images),), torch.inf)
            if logits.shape[1] > 1:
                found = margin(logits, labels, state.targeted).where(answered, found)
            return found, answered

        def margin_at(change: Tensor, rows: Tensor) -> Tensor:
            images, labels = threat.with_pattern(change, clean, rows), state.labels[rows]
            with rounding(state.may_round):
                found, answered = margins_of(images, labels)
            if state.may_round and (fooled := found < 0).any():
                found[fooled] = margins_of(images[fooled], labels[fooled])[0]
            lost[rows] += ~answered
            asked[rows] += 1
            return found

        changes = moves.first(state.draws.fork("stripes"), threat.channels(clean), covered)
        margins = margin_at(changes, torch.arange(len(clean), device=clean.device))
        informed = torch.zeros_like(margins, dtype=torch.bool)
        for query in range(1, self.queries):
            if not len(rows := (margins >= 0).nonzero()[:, 0]):
                break
            draws, side = state.draws[rows].fork("square", query), self._side(query, height, width)
            proposed = moves.next(changes[rows], side, draws)
            found, before = margin_at(proposed, rows), margins[rows]
            informed[rows] |= (found - before).nan_to_num(0, 0, 0) != 0
            better = (found < before).nonzero()[:, 0]
            changes[rows[better]], margins[rows[better]] = proposed[better], found[better]
        state.unanswered = (lost > _MOST_LOST * self.queries) & (margins >= 0)
        if self.queries > 1:
            state.dead = ~informed & (margins >= 0)
        return threat.with_pattern(changes, clean)

    def _side(self, query: int, height: int, width: int) -> int:
        share = self.p / 2 ** bisect_left(_HALVINGS, query * 10_000 // self.queries)
        return max(min(round(math.sqrt(share * height * width)), height - 1, width - 1), 1)
