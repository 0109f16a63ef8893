"""Paired comparisons of attacks with each other and with their controls."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from spillover.analysis.outcomes import Condition, Outcomes
from spillover.analysis.rates import contests, controls
from spillover.analysis.statistics import Difference, holm, paired_difference, verdict


def compare(outcomes: Outcomes, a: Condition, b: Condition, targets: Iterable[str]) -> Difference:
    return pooled(outcomes, [(a, b, targets)])


def pooled(
    outcomes: Outcomes, contrasts: Iterable[tuple[Condition, Condition, Iterable[str]]]
) -> Difference:
    """The mean of several comparisons, in which an image still counts once."""
    hits, trials = zip(
        *(outcomes.successes([a, b], targets) for a, b, targets in contrasts), strict=True
    )
    hits_a, hits_b = np.concatenate(hits, axis=1)
    return paired_difference(hits_a, hits_b, np.concatenate(trials))


def on_transfer_means(outcomes: Outcomes) -> pd.DataFrame:
    records = []
    for attacks in contests(outcomes):
        pairs = [(attack, control) for attack in attacks for control in controls(outcomes, attack)]
        for a, b in [*pairs, *combinations(attacks, 2)]:
            if targets := outcomes.black_box_targets(a):
                records.append((*a, b.attack, *compare(outcomes, a, b, targets)))
    frame = pd.DataFrame(records, columns=[*Condition._fields, "against", *Difference._fields])
    return with_verdicts(frame, family=["eps", "defence"])


def on_each_target(outcomes: Outcomes) -> pd.DataFrame:
    records = [
        (*attack, target, control.attack, *compare(outcomes, attack, control, [target]))
        for attack in outcomes.attacks
        for control in controls(outcomes, attack)
        for target in outcomes.black_box_targets(attack)
    ]
    columns = [*Condition._fields, "target", "against", *Difference._fields]
    return with_verdicts(pd.DataFrame(records, columns=columns), family=["eps", "defence"])


def with_verdicts(frame: pd.DataFrame, family: Sequence[str]) -> pd.DataFrame:
    """Add Holm's correction, across the rows that agree on `family`, and what it lets one say."""
    p_holm = frame.groupby(list(family)).p_value.transform(holm).astype(float)
    verdicts = [verdict(*pair) for pair in zip(frame.difference, p_holm, strict=True)]
    return frame.assign(p_holm=p_holm, verdict=verdicts)
