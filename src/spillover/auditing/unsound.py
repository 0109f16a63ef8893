"""Signs in an audit's results that an attack did not work, though it ran."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from spillover.analysis.outcomes import Condition, Outcomes
from spillover.analysis.statistics import Array, wilson
from spillover.auditing.record import PLAIN_MODULE, Gap, audit_of
from spillover.study.store.manifest import NO_DEFENCE, Manifest
from spillover.support.wording import counted

# Shares of the images that the target gets right. Sound attacks miss a few that others find.
_MOST_IN_DOUBT, _MOST_BEHIND = 0.05, 0.02
_MORE_QUERIES = "Read the exposure as a lower bound, which a larger --queries tightens."


def gaps_at(
    eps: float, outcomes: Outcomes, manifest: Manifest, distances: pd.DataFrame
) -> Iterator[Gap]:
    audit = audit_of(manifest)
    assert audit is not None
    name = audit.target
    met = [c for c in outcomes.rows if (c.eps, c.defence) == (eps, NO_DEFENCE)]
    met = [condition for condition in met if name in outcomes.rows[condition]]
    attacks = [c for c in met if outcomes.kinds[c] == "attack" and c not in outcomes.through]
    own = [c for c in attacks if c.surrogate == name and c not in outcomes.queries]

    def anywhere(matrix: Array, conditions: Sequence[Condition]) -> Array:
        rows = [row for c in conditions for row in outcomes.rows[c][name].values()]
        return np.asarray(matrix[rows].any(axis=0))

    right = anywhere(outcomes.right, [met[0].clean])
    fooled, count = anywhere(outcomes.fooled, met) & right, int(right.sum())

    def matter(doubtful: Array) -> int:
        """How many unfooled images these are, if they are many or could fail the gate."""
        unknown = int((doubtful & right & ~fooled).sum())
        highs = [wilson((fooled.sum() + more) / count, count)[1] for more in (0, unknown)]
        decisive = audit.fail_above is not None and highs[0] <= audit.fail_above < highs[1]
        return unknown if decisive or unknown > _MOST_IN_DOUBT * count else 0

    if name in manifest.guessing:
        yield Gap(
            cause=f"{name} only guesses, so that attacks fail on it shows nothing.",
            remedy="Check its preprocessing and the order of its classes.",
        )
    # Those may be the very images that are easy to attack.
    if (silent := anywhere(outcomes.unanswered, [met[0].clean])).mean() > _MOST_IN_DOUBT:
        yield _unanswered(name, counted(int(silent.sum()), "clean image"))
    if unknown := matter(anywhere(outcomes.unanswered, attacks)):
        yield _unanswered(name, counted(unknown, "attacked image"))
    # Where the weights were attacked, what became of weaker attackers hardly matters.
    dead = distances[distances.dead_gradient & (distances.eps == eps)]
    for attack in own or attacks:
        ids = dead.id[(dead.surrogate == attack.surrogate) & (dead.attack == attack.attack)]
        if unknown := matter(outcomes.ids.isin(ids)):
            yield _dead(
                attack, unknown, by_queries=attack in outcomes.queries and attack.surrogate == name
            )
    if own:
        is_pipeline = any(model.name == name and model.kind == "hog" for model in manifest.models)
        others = [c for c in met if c not in own and c not in outcomes.through]
        by_gradients, otherwise = (anywhere(outcomes.fooled, each) for each in (own, others))
        met_all = np.all([anywhere(outcomes.asked, [condition]) for condition in others], axis=0)
        for_each = not manifest.study.get("universal")
        # Queries may have been spent on the first images alone.
        for among in (right, right & met_all):
            if missed := _missed(by_gradients[among], otherwise[among], for_each):
                yield Gap(
                    cause=f"Queries or other attacks without its gradients fooled {name} on "
                    f"{counted(missed, 'image')} where those failed, so they may be masked.",
                    remedy=_MORE_QUERIES if is_pipeline else PLAIN_MODULE,
                )
    elif not audit.scores_only:
        yield Gap(cause=f"No white-box attack ran on {name}.", remedy="Run the audit again.")
    elif guessing := [c.surrogate for c in attacks if c.surrogate in manifest.guessing]:
        yield Gap(
            cause=f"{guessing[0]} only guesses, so the attacks crafted on it show little.",
            remedy="Give --train more images, or name another --surrogate.",
        )


def _missed(by_gradients: Array, otherwise: Array, for_each: bool) -> int:
    """How many images only other attacks fooled, if those are too many for sound gradients.

    Unless an attack was made `for_each` image, it is bound to miss some that others find.
    """
    count, lead = len(otherwise), otherwise.sum() - by_gradients.sum()
    missed = int((otherwise & ~by_gradients).sum())
    is_behind = lead > max(_MOST_BEHIND * count, 1)
    is_behind |= for_each and missed > max(_MOST_IN_DOUBT * count, 2)
    return missed if is_behind else 0


def _unanswered(name: str, images: str) -> Gap:
    return Gap(
        cause=f"{name} gave no answer on {images}.",
        remedy="Have it answer every image, and run the same command again.",
    )


def _dead(attack: Condition, count: int, *, by_queries: bool) -> Gap:
    images = counted(count, "image")
    if by_queries:
        return Gap(
            cause=f"The scores of {attack.surrogate} never changed, or were often missing, on "
            f"{images}, so queries could learn nothing.",
            remedy="Have it answer every query, with logits that are not rounded.",
        )
    return Gap(
        cause=f"The gradients of {attack.surrogate} were zero or not finite on {images}.",
        remedy=PLAIN_MODULE,
    )
