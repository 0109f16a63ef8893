"""Each image's worst case over attacks, and defences ranked by it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spillover.analysis.comparisons import with_verdicts
from spillover.analysis.outcomes import Outcomes
from spillover.analysis.rates import ACCURACY, SUCCESS
from spillover.analysis.statistics import Array, Difference, mean_rate, paired_difference
from spillover.study.store.manifest import NO_DEFENCE

# The rows of the cells that attack one target, by seed and then by (surrogate, attack).
_Attempts = dict[int, dict[tuple[str, str], int]]
_DEFENCE_COLUMNS = [
    *["defence", "rank", "clean_accuracy", "clean_cost"],
    *ACCURACY,
    *Difference._fields[:4],
]


class _Exposure(NamedTuple):
    eps: float
    target: str
    white_box: bool


class Counts(NamedTuple):
    """For each image, a count over seeds."""

    scored: Array
    eligible: Array
    fooled: Array
    survived: Array


def worst_case(outcomes: Outcomes) -> pd.DataFrame:
    records = []
    for exposure, by_defence in _attempts(outcomes).items():
        for defence, attempts in by_defence.items():
            (counts,) = _count(outcomes, [attempts])
            records.append(
                (
                    *exposure,
                    defence,
                    max(map(len, attempts.values())),
                    *mean_rate(counts.fooled[None], counts.eligible[None]),
                    *mean_rate(counts.survived[None], counts.scored[None]),
                )
            )
    columns = [*_Exposure._fields, "defence", "attacks", *SUCCESS, *ACCURACY]
    return pd.DataFrame(records, columns=columns)


def defences_by_target(outcomes: Outcomes) -> pd.DataFrame:
    records = [
        (*exposure, *record)
        for exposure, by_defence in _attempts(outcomes).items()
        if len(by_defence) > 1
        for record in _ranked(outcomes, [by_defence])
    ]
    frame = pd.DataFrame(records, columns=[*_Exposure._fields, *_DEFENCE_COLUMNS])
    return _judged(frame)


def defences_over_targets(outcomes: Outcomes) -> pd.DataFrame:
    targets: dict[float, list[dict[str, _Attempts]]] = {}
    for exposure, by_defence in _attempts(outcomes).items():
        if not exposure.white_box and len(by_defence) > 1:
            targets.setdefault(exposure.eps, []).append(by_defence)
    records = []
    for eps, candidates in targets.items():
        # A mean is fair only over the targets that stood behind the same defences.
        fullest = max(candidates, key=len).keys()
        complete = [by_defence for by_defence in candidates if by_defence.keys() == fullest]
        records += [(eps, len(complete), *record) for record in _ranked(outcomes, complete)]
    frame = pd.DataFrame(records, columns=["eps", "targets", *_DEFENCE_COLUMNS])
    return _judged(frame)


def tally(
    outcomes: Outcomes,
    rivals: int,
    seeds: Iterable[Sequence[Sequence[int]]],
    same_attacks: bool = True,
) -> list[Counts]:
    """Each rival's worst case on the images that all faced. A seed lists each rival's rows.

    An attempt that got no answer is left out, and so is an image on which a rival has no other.
    Without `same_attacks`, so is an attempt that was not made on an image.
    """
    totals = np.zeros((rivals, len(Counts._fields), len(outcomes.ids)), dtype=np.int32)
    for rows_by_rival in seeds:
        scored = outcomes.asked[np.concatenate(rows_by_rival)].all(axis=0) | (not same_attacks)
        scored &= np.all(
            [outcomes.scored[list(rows)].any(axis=0) for rows in rows_by_rival], axis=0
        )
        for total, rows in zip(totals, map(list, rows_by_rival), strict=True):
            eligible = outcomes.eligible[rows].any(axis=0) & scored
            fooled = outcomes.fooled[rows].any(axis=0) & eligible
            survived = (outcomes.right[rows] | ~outcomes.scored[rows]).all(axis=0) & scored
            total += np.stack([scored, eligible, fooled, survived])
    return [Counts(*counts) for counts in totals]


def _judged(ranked: pd.DataFrame) -> pd.DataFrame:
    judged = with_verdicts(ranked, family=["eps"])
    return judged.assign(verdict=judged.verdict.where(judged.defence != NO_DEFENCE, ""))


def _attempts(outcomes: Outcomes) -> dict[_Exposure, dict[str, _Attempts]]:
    found: dict[_Exposure, dict[str, _Attempts]] = {}
    for attack in outcomes.attacks:
        for target, by_seed in outcomes.rows[attack].items():
            white_box = (attack.surrogate, target) in outcomes.white_box
            by_defence = found.setdefault(_Exposure(attack.eps, target, white_box), {})
            attempts = by_defence.setdefault(attack.defence, {})
            for seed, row in by_seed.items():
                attempts.setdefault(seed, {})[attack.surrogate, attack.attack] = row
    return found


def _count(outcomes: Outcomes, rivals: Sequence[_Attempts]) -> list[Counts]:
    """Each rival's worst case, on the seeds, attacks and images that all of them faced."""
    seeds = []
    for seed, tried in rivals[0].items():
        if shared := [key for key in tried if all(key in rival.get(seed, {}) for rival in rivals)]:
            seeds.append([[rival[seed][key] for key in shared] for rival in rivals])
    return tally(outcomes, len(rivals), seeds)


def _ranked(
    outcomes: Outcomes, targets: Sequence[dict[str, _Attempts]]
) -> Iterator[tuple[Any, ...]]:
    """A record for each defence, the best first, by its mean over `targets`."""
    names = list(targets[0])
    by_target = [_count(outcomes, [target[name] for name in names]) for target in targets]
    counts = dict(zip(names, map(_stack, zip(*by_target, strict=True)), strict=True))
    clean = {name: mean_rate(c.eligible, c.scored).rate for name, c in counts.items()}
    attacked = {name: mean_rate(c.survived, c.scored) for name, c in counts.items()}
    for name in sorted(names, key=lambda name: -attacked[name].rate):
        rank = 1 + sum(other.rate > attacked[name].rate for other in attacked.values())
        gain: Sequence[float] = [np.nan] * 4
        if name != NO_DEFENCE and NO_DEFENCE in counts:
            own, undefended = counts[name], counts[NO_DEFENCE]
            gain = paired_difference(own.survived, undefended.survived, own.scored)[:4]
        cost = clean.get(NO_DEFENCE, np.nan) - clean[name]
        yield name, rank, clean[name], cost, *attacked[name], *gain


def _stack(targets: Iterable[Counts]) -> Counts:
    return Counts(*map(np.stack, zip(*targets, strict=True)))
