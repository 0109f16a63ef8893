"""An audited target's exposure, and what each mitigation costs and gains."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import pandas as pd

from spillover.analysis.comparisons import with_verdicts
from spillover.analysis.outcomes import Condition, Outcomes
from spillover.analysis.rates import ACCURACY, SUCCESS, controls
from spillover.analysis.results import Results
from spillover.analysis.statistics import Array, Difference, mean_rate, paired_difference
from spillover.analysis.worst_case import Counts, tally
from spillover.auditing.record import audit_of
from spillover.study.store.manifest import NO_DEFENCE, NOISE

ANY, TRANSFER, QUERIES, WHITE_BOX = "any", "transfer", "queries", "white-box"
UNAWARE, AWARE = "unaware", "aware"


def by_attacker(results: Results) -> pd.DataFrame:
    """The worst case in all, by kind of attacker and of noise, with the attacks' lead on noise."""
    outcomes, target = results.outcomes, _audited(results)
    records = []
    for eps, attacks in _attacks_within(outcomes, target).items():
        assert target is not None
        noise = [c for c in dict.fromkeys(a.noise for a in attacks) if _met(outcomes, target, c)]
        attackers = {ANY: attacks} | {
            kind: [attack for attack in attacks if _attacker(outcomes, attack, target) == kind]
            for kind in (TRANSFER, QUERIES, WHITE_BOX)
        }
        for name, tried in (attackers | {NOISE: noise}).items():
            if not tried:
                continue
            counted = _with_controls(outcomes, target, tried) if name == ANY else tried
            (own,) = _worst(outcomes, target, counted, same_attacks=False)
            margin: Sequence[float] = [float("nan")] * 4
            if noise and name != NOISE:
                a, b = _worst(outcomes, target, tried, noise, same_attacks=False)
                margin = paired_difference(a.fooled, b.fooled, a.eligible)[:4]
            success = mean_rate(own.fooled, own.eligible)
            accuracy = mean_rate(own.survived, own.scored)
            distinct = len({condition[:2] for condition in tried})
            records.append((eps, name, distinct, *success, *accuracy, *margin))
    columns = ["eps", "attacker", "attacks", *SUCCESS, *ACCURACY, *Difference._fields[:4]]
    judged = with_verdicts(pd.DataFrame(records, columns=columns), family=["attacker"])
    return judged.assign(verdict=judged.verdict.where(judged.p_value.notna(), ""))


def holding(results: Results) -> dict[float, tuple[Array, Array]]:
    """By budget, which images were scored, and which were right under every attack and seed."""
    outcomes, target, found = results.outcomes, _audited(results), {}
    for eps, attacks in _attacks_within(outcomes, target).items():
        assert target is not None
        tried = _with_controls(outcomes, target, attacks)
        (own,) = _worst(outcomes, target, tried, same_attacks=False)
        scored, right, survived = (each[0] for each in (own.scored, own.eligible, own.survived))
        found[0.0] = scored > 0, right == scored
        found[eps] = scored > 0, (right == scored) & (survived == scored)
    return found


def _attacks_within(outcomes: Outcomes, target: str | None) -> dict[float, list[Condition]]:
    """An image that is fooled within a smaller budget is fooled within each larger one."""
    at_each = _attacks_on(outcomes, target, NO_DEFENCE)
    return dict(zip(at_each, accumulate(at_each.values()), strict=True))


def mitigations(results: Results) -> pd.DataFrame:
    """Each defence's worst-case accuracy, less that of no defence under the same attacks."""
    outcomes, target = results.outcomes, _audited(results)
    records = [
        record
        for defence in outcomes.cells.defence.unique()
        if target is not None and defence != NO_DEFENCE
        for record in _mitigation(outcomes, target, defence)
    ]
    clean = ["clean_accuracy", "clean_change", "clean_change_low", "clean_change_high"]
    columns = ["eps", "defence", "attacker", "attacks", *clean, "undefended_accuracy", *ACCURACY]
    frame = pd.DataFrame(records, columns=[*columns, *Difference._fields[:4]])
    return with_verdicts(frame, family=["eps", "attacker"])


def _audited(results: Results) -> str | None:
    audit = audit_of(results.manifest)
    return audit.target if audit else None


def _mitigation(outcomes: Outcomes, target: str, defence: str) -> Iterator[tuple[Any, ...]]:
    undefended = _attacks_on(outcomes, target, NO_DEFENCE)
    for eps, defended in _attacks_on(outcomes, target, defence).items():
        both = [a for a in defended if a._replace(defence=NO_DEFENCE) in undefended.get(eps, [])]
        unaware = [attack for attack in both if attack not in outcomes.through]
        adapted = [attack for attack in both if outcomes.through.get(attack) == defence]
        # An attacker who knows of the defence may still use an attack that ignores it.
        for attacker, tried in [(UNAWARE, unaware), (AWARE, adapted and unaware + adapted)]:
            if not tried:
                continue
            faced = _with_controls(outcomes, target, tried)
            faced = [c for c in faced if _met(outcomes, target, c._replace(defence=NO_DEFENCE))]
            bare = [condition._replace(defence=NO_DEFENCE) for condition in faced]
            behind, without = _worst(outcomes, target, faced, bare)
            yield (
                *(eps, defence, attacker, len(tried)),
                mean_rate(behind.eligible, behind.scored).rate,
                *paired_difference(behind.eligible, without.eligible, behind.scored)[:3],
                mean_rate(without.survived, without.scored).rate,
                *mean_rate(behind.survived, behind.scored),
                *paired_difference(behind.survived, without.survived, behind.scored)[:4],
            )


def _attacks_on(
    outcomes: Outcomes, target: str | None, defence: str
) -> dict[float, list[Condition]]:
    """By budget, the smallest first."""
    found: dict[float, list[Condition]] = {}
    for attack in sorted(outcomes.attacks, key=lambda attack: attack.eps):
        if attack.defence == defence and target in outcomes.rows[attack]:
            found.setdefault(attack.eps, []).append(attack)
    return found


def _with_controls(
    outcomes: Outcomes, target: str, attacks: Sequence[Condition]
) -> list[Condition]:
    """A control stays within the budget too, so an image that it fools is lost."""
    theirs = dict.fromkeys(control for attack in attacks for control in controls(outcomes, attack))
    return [*attacks, *(control for control in theirs if _met(outcomes, target, control))]


def _met(outcomes: Outcomes, target: str, condition: Condition) -> bool:
    return target in outcomes.rows.get(condition, {})


def _attacker(outcomes: Outcomes, attack: Condition, target: str) -> str:
    if attack in outcomes.queries:
        return QUERIES
    return WHITE_BOX if (attack.surrogate, target) in outcomes.white_box else TRANSFER


def _worst(
    outcomes: Outcomes, target: str, *rivals: Sequence[Condition], same_attacks: bool = True
) -> list[Counts]:
    """Each rival's worst case over its conditions, as a table of one target."""
    by_seed: list[dict[int, list[int]]] = [{} for _ in rivals]
    for rows, conditions in zip(by_seed, rivals, strict=True):
        for condition in conditions:
            for seed, row in outcomes.rows[condition][target].items():
                rows.setdefault(seed, []).append(row)
    seeds = [seed for seed in by_seed[0] if all(seed in rows for rows in by_seed)]
    counts = tally(
        outcomes, len(rivals), [[rows[seed] for rows in by_seed] for seed in seeds], same_attacks
    )
    return [Counts(*(images[None] for images in each)) for each in counts]
