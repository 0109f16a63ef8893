"""Success and accuracy: for each cell, over seeds, and over targets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from spillover.analysis.outcomes import CELL_KEY, SET_KEY, Condition, Outcomes
from spillover.analysis.statistics import Array, mean_rate, wilson
from spillover.models.non_classes import ABSTAINED
from spillover.study.store.manifest import shuffled

SUCCESS = ["success_rate", "success_low", "success_high", "n_correct"]
ACCURACY = ["adversarial_accuracy", "adversarial_low", "adversarial_high", "n"]


def cell_table(outcomes: Outcomes, distances: pd.DataFrame) -> pd.DataFrame:
    cells = outcomes.cells
    n, n_correct = outcomes.scored.sum(axis=1), outcomes.eligible.sum(axis=1)
    successes = (outcomes.fooled & outcomes.eligible).sum(axis=1)
    clean, adversarial = share(n_correct, n), share(outcomes.right.sum(axis=1), n)
    success, success_all = share(successes, n_correct), share(outcomes.fooled.sum(axis=1), n)
    retention = share(adversarial, clean)
    table = cells[[*CELL_KEY, "white_box"]].assign(
        n=n,
        n_correct=n_correct,
        clean_accuracy=clean,
        adversarial_accuracy=adversarial,
        success_rate=success,
        **_interval("success", success, n_correct),
        gradient_passes=cells.gradient_passes,
        queries=cells.queries,
        successes=successes,
        **_interval("clean", clean, n),
        **_interval("adversarial", adversarial, n),
        success_all=success_all,
        **_interval("success_all", success_all, n),
        relative_drop=1 - retention,
        retention=retention,
        abstentions=((outcomes.predicted == ABSTAINED) & outcomes.scored).sum(axis=1),
        no_answers=outcomes.unanswered.sum(axis=1),
    )
    dead = {tuple(key): count for *key, count in distances[[*SET_KEY, "dead_gradients"]].to_numpy()}
    sets = cells[SET_KEY].itertuples(index=False, name=None)
    return table.assign(dead_gradients=[dead.get(key, 0) for key in sets])


def over_seeds(outcomes: Outcomes, table: pd.DataFrame) -> pd.DataFrame:
    records = []
    rate_of_cell = table.success_rate.to_numpy()
    for condition, targets in outcomes.rows.items():
        for target, by_seed in targets.items():
            rows = list(by_seed.values())
            (hits,), trials = outcomes.successes([condition], [target])
            right, scored = outcomes.right[rows].sum(axis=0), outcomes.scored[rows].sum(axis=0)
            records.append(
                (
                    *condition,
                    target,
                    (condition.surrogate, target) in outcomes.white_box,
                    len(rows),
                    *mean_rate(hits, trials),
                    *_spread(rate_of_cell[rows]),
                    *mean_rate(right[None], scored[None]),
                    int(outcomes.unanswered[rows].sum()),
                )
            )
    spread = ["seed_mean", "seed_std", "seed_min", "seed_max"]
    columns = [*Condition._fields, "target", "white_box", "seeds", *SUCCESS, *spread, *ACCURACY]
    return pd.DataFrame(records, columns=[*columns, "no_answers"])


def transfer_means(outcomes: Outcomes) -> pd.DataFrame:
    records = []
    passes = outcomes.cells.gradient_passes.to_numpy()
    for attacks in contests(outcomes):
        for condition, targets in _with_controls(outcomes, attacks):
            (hits,), trials = outcomes.successes([condition], targets)
            rows = [row for seeds in outcomes.rows[condition].values() for row in seeds.values()]
            records.append(
                (
                    *condition._replace(surrogate=attacks[0].surrogate),
                    outcomes.kinds[condition],
                    int(trials.any(axis=1).sum()),
                    *mean_rate(hits, trials),
                    passes[rows].max(),
                )
            )
    columns = [*Condition._fields, "kind", "targets", *SUCCESS, "gradient_passes"]
    means = pd.DataFrame(records, columns=columns)
    return means.assign(pareto=_on_pareto_front(means))


def contests(outcomes: Outcomes) -> list[list[Condition]]:
    """The attacks in groups that can be compared: of one surrogate, budget and defence."""
    groups: dict[Condition, list[Condition]] = {}
    for attack in outcomes.attacks:
        groups.setdefault(attack._replace(attack=""), []).append(attack)
    return list(groups.values())


def controls(outcomes: Outcomes, attack: Condition) -> list[Condition]:
    wanted = [attack.noise, attack._replace(attack=shuffled(attack.attack))]
    return [control for control in wanted if control in outcomes.rows]


def share(count: Array, total: Array) -> Array:
    """`count / total`, and NaN where the total is 0."""
    return np.asarray(count / np.where(total > 0, total, np.nan))


def _with_controls(
    outcomes: Outcomes, attacks: Sequence[Condition]
) -> Iterator[tuple[Condition, list[str]]]:
    """Noise, then each attack and its shuffled control, each on the attacks' black-box targets."""
    targets = {attack: outcomes.black_box_targets(attack) for attack in attacks}
    if attacks[0].noise in outcomes.rows:
        yield attacks[0].noise, list(dict.fromkeys(t for ts in targets.values() for t in ts))
    for attack in attacks:
        yield attack, targets[attack]
        for control in controls(outcomes, attack):
            if control != attack.noise:
                yield control, targets[attack]


def _on_pareto_front(means: pd.DataFrame) -> Array:
    """Whether no rival attack does better for no more passes, or as well for fewer."""
    front = np.zeros(len(means), dtype=bool)
    # A query attack takes no passes, but is not free.
    attacks = means.query("kind == 'attack' and gradient_passes > 0").dropna(subset="success_rate")
    for _, rivals in attacks.groupby(["surrogate", "eps", "defence"]):
        merits = np.stack([rivals.success_rate, -rivals.gradient_passes], axis=1)
        leads = merits[None] - merits[:, None]
        front[rivals.index] = ~((leads >= 0).all(axis=2) & (leads > 0).any(axis=2)).any(axis=1)
    return front


def _interval(name: str, rate: Array, n: Array) -> dict[str, Any]:
    low, high = wilson(rate, n)
    return {f"{name}_low": low, f"{name}_high": high}


def _spread(rates: Array) -> tuple[float, float, float, float]:
    rates = rates[~np.isnan(rates)]
    if not len(rates):
        return np.nan, np.nan, np.nan, np.nan
    return rates.mean(), rates.std(ddof=1) if len(rates) > 1 else np.nan, rates.min(), rates.max()
