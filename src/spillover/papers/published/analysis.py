"""A paper's figures, matched with the cells of the run that repeats them."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from spillover.analysis.comparisons import compare, with_verdicts
from spillover.analysis.outcomes import Condition, Outcomes
from spillover.analysis.rates import SUCCESS
from spillover.analysis.results import Results
from spillover.analysis.statistics import Difference, mean_rate
from spillover.papers.published.record import Published, PublishedRow
from spillover.study.store.manifest import NO_DEFENCE, Manifest
from spillover.support.specs import split_settings


class _Entry(NamedTuple):
    """One figure of a row, under the run's names."""

    defence: str
    target: str
    """Empty for a mean over `targets`."""
    targets: Sequence[str]
    paper: float


def beside_ours(results: Results) -> pd.DataFrame:
    """Each of a paper's figures beside the run's, with the paired gain over its baseline."""
    records = [
        (paper.title, paper.table, *record)
        for paper in papers_of(results.manifest)
        for eps in dict.fromkeys(attack.eps for attack in results.outcomes.attacks)
        for row in paper.rows_to_show
        for record in _records(counted_like(paper, results.outcomes), paper, row, eps)
    ]
    columns = ["title", "table", *Condition._fields, "target", "paper", *SUCCESS]
    frame = pd.DataFrame(records, columns=[*columns, "baseline", "paper_gain", *Difference._fields])
    family = ["title", "table", "eps", "is_mean"]
    judged = with_verdicts(frame.assign(is_mean=frame.target == ""), family).drop(columns="is_mean")
    return judged.assign(verdict=judged.verdict.where(judged.n > 0, ""))


def papers_of(manifest: Manifest) -> list[Published]:
    return [paper.for_run(manifest.targeted) for paper in manifest.attached("published")]


def counted_like(paper: Published, outcomes: Outcomes) -> Outcomes:
    """The outcomes, with success as a share of the images that the paper counts."""
    counted = copy.copy(outcomes)
    if paper.all_images:
        counted.eligible = outcomes.scored
    return counted


def defence_as_run(name: str, scored: Sequence[str]) -> str:
    """The paper's defence, or else the first that differs from it only in its settings."""
    alike = (other for other in scored if split_settings(other)[0] == split_settings(name)[0])
    return name if name in scored else next(alike, name)


def _records(
    outcomes: Outcomes, paper: Published, row: PublishedRow, eps: float
) -> Iterator[tuple[Any, ...]]:
    surrogate = paper.substitutes.get(row.surrogate, row.surrogate)
    attack = Condition(surrogate, row.attack, eps, NO_DEFENCE)
    before = {
        entry[:2]: entry.paper
        for other in paper.rows_to_show
        if (other.surrogate, other.attack) == (row.surrogate, row.baseline)
        for entry in _entries(outcomes, attack, other, paper.substitutes)
    }
    for entry in _entries(outcomes, attack, row, paper.substitutes):
        ours = attack._replace(defence=entry.defence)
        (hits,), trials = outcomes.successes([ours], entry.targets)
        baseline = ours._replace(attack=row.baseline or "")
        yield (
            *ours,
            entry.target,
            entry.paper,
            *mean_rate(hits, trials),
            baseline.attack,
            entry.paper - before.get(entry[:2], math.nan),
            *compare(outcomes, ours, baseline, entry.targets),
        )


def _entries(
    outcomes: Outcomes, attack: Condition, row: PublishedRow, substitutes: Mapping[str, str]
) -> Iterator[_Entry]:
    """The row's figures that the run has a black-box result for."""
    scored = outcomes.black_box_targets(attack)
    renamed = {substitutes.get(name, name): value / 100 for name, value in row.targets.items()}
    figures = {target: value for target, value in renamed.items() if target in scored}
    for target, value in figures.items():
        yield _Entry(NO_DEFENCE, target, [target], value)
    if len(figures) > 1:
        yield _Entry(NO_DEFENCE, "", list(figures), sum(figures.values()) / len(figures))
    defences = [other.defence for other in outcomes.attacks if other[:3] == attack[:3]]
    for name, value in row.defences.items():
        defence = defence_as_run(name, defences)
        if targets := outcomes.black_box_targets(attack._replace(defence=defence)):
            yield _Entry(defence, "", targets, value / 100)
