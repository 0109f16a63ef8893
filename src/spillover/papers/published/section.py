"""A paper's tables in its own layout, with its figures beside the run's."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from spillover.analysis.comparisons import pooled
from spillover.analysis.outcomes import Outcomes
from spillover.analysis.statistics import Rate
from spillover.papers.published.analysis import counted_like, defence_as_run, papers_of
from spillover.papers.published.record import Published
from spillover.report.cells import PAIRED
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.run import ReportedRun, condition_of, where
from spillover.study.store.manifest import NO_DEFENCE
from spillover.support.wording import MISSING, interval, listed, percent, points, signed_interval

_MEAN = "mean"
_MOST_NAMES = 8


def section(run: ReportedRun) -> Section:
    titles = [f"“{title}”" for title in run.results.published.title.unique()]
    text = f"This run's success rates, with those published in {listed(titles)}."
    return Section("Beside the paper", text, tables=tables(run))


def tables(run: ReportedRun) -> list[Table]:
    return [
        _table(run, paper, figures)
        for paper in papers_of(run.manifest)
        for _, figures in where(
            run.results.published, title=paper.title, table=paper.table
        ).groupby("eps", sort=False)
    ]


def _table(run: ReportedRun, paper: Published, figures: pd.DataFrame) -> Table:
    sizes = {*figures.n_correct, *figures.n[figures.n > 0]}
    keys = _columns(paper, figures)
    rows, cells = [], []
    for (surrogate, attack), found in figures.groupby(["surrogate", "attack"], sort=False):
        line = {(row.defence, row.target): row for row in found.itertuples()}
        shown = [(attack, _rate)]
        if found.n.any():
            shown.append((f"gain over {found.baseline.iloc[0]}", _gain))
        for name, show in shown:
            rows.append(Heading(name, surrogate))
            cells.append(
                [show(line[key], len(sizes) > 1) if key in line else Cell(MISSING) for key in keys]
            )
    success = run.success
    if paper.all_images:
        fate = "sent to the attacker's class" if run.manifest.targeted else "misclassified"
        success = f"Of all attacked images, the share {fate}"
    caption = [f"{success} (%). Below are the paper's figure and our 95% interval."]
    if len(sizes) == 1:
        caption.append(f"n = {max(sizes):,} throughout.")
    if figures.n.any():
        caption += [PAIRED, *_pooled_gains(counted_like(paper, run.outcomes), figures)]
    return Table(
        title=f"{paper.table}, beside this run {run.at(figures.eps.iloc[0])}",
        caption=run.labelled(" ".join([*caption, *_departures(run, paper, figures)])),
        rows=rows,
        columns=[
            Heading(t or (_MEAN if defence == NO_DEFENCE else defence)) for defence, t in keys
        ],
        cells=cells,
        row_kind=Heading("attack", "surrogate"),
    )


def _pooled_gains(outcomes: Outcomes, figures: pd.DataFrame) -> Iterator[str]:
    cells = figures[(figures.target != "") & (figures.n > 0)]
    for (attack, baseline), rows in cells.groupby(["attack", "baseline"], sort=False):
        if (surrogates := rows.surrogate.nunique()) > 1:
            ours = [(condition_of(row), row.target) for row in rows.itertuples()]
            gain = pooled(outcomes, [(a, a._replace(attack=baseline), [t]) for a, t in ours])
            yield (
                f"Pooled over {surrogates} surrogates, {attack} gains {points(gain.difference)} "
                f"({signed_interval(gain.low, gain.high)}), and in the paper "
                f"{points(rows.paper_gain.mean())}."
            )


def _columns(paper: Published, figures: pd.DataFrame) -> list[tuple[str, str]]:
    """Defence and target. The first surrogate leads, so that the gaps lie on the diagonal."""
    order = [*(paper.substitutes.get(name, name) for name in _models(paper)), ""]
    keys = dict.fromkeys(zip(figures.defence, figures.target, strict=True))
    return sorted(keys, key=lambda key: order.index(key[1]))


def _models(paper: Published) -> list[str]:
    return [name for row in paper.rows for name in (row.surrogate, *row.targets)]


def _rate(row: Any, with_n: bool) -> Cell:
    details = [f"paper {percent(row.paper)}"] if pd.notna(row.paper) else []
    details.append(interval(row.success_low, row.success_high))
    if with_n:
        details.append(f"n = {row.n_correct:,}")
    heat = row.success_rate if row.n_correct else None
    return Cell(percent(row.success_rate), tuple(filter(None, details)), heat=heat)


def _gain(row: Any, with_n: bool) -> Cell:
    details = [f"paper {points(row.paper_gain)}"] if pd.notna(row.paper_gain) else []
    details += [signed_interval(row.low, row.high), row.verdict]
    if with_n:
        details.append(f"n = {row.n:,}")
    return Cell(points(row.difference), tuple(filter(None, details)))


def _departures(run: ReportedRun, paper: Published, figures: pd.DataFrame) -> Iterator[str]:
    """What the run put in place of the paper's models and defences, and what it left out."""
    defences = [name for row in paper.rows for name in row.defences]
    as_run = {name: defence_as_run(name, list(figures.defence)) for name in defences}
    as_run |= paper.substitutes
    means = figures[(figures.target == "") & bool(defences)]
    averaged = dict.fromkeys(
        target
        for row in means.itertuples()
        for target in run.outcomes.black_box_targets(condition_of(row))
    )
    if averaged:
        names = listed(list(averaged), _MOST_NAMES)
        yield f"The paper's means are over its own targets, and ours over {names}."
    present = {*figures.surrogate, *figures.target, *figures.defence, *figures.attack, *averaged}
    for old, new in as_run.items():
        if old != new and new in present:
            yield f"{new} stands in for the paper's {old}."
    wanted = dict.fromkeys([*_models(paper), *defences, *(row.attack for row in paper.rows)])
    if absent := [name for name in wanted if as_run.get(name, name) not in present]:
        yield f"Not run: {listed(absent, _MOST_NAMES)}."


def points_of(run: ReportedRun, family: Mapping[float, Any]) -> dict[float, Rate]:
    """The published means of attacks that differ in one setting, from the first table with some."""
    values = {(row.surrogate, row.attack): x for x, row in family.items()}
    means = where(run.results.published, target="", eps=run.eps, defence=run.defence)
    means = means.dropna(subset="paper")
    for _, rows in means.groupby(["title", "table"], sort=False):
        papers = {(row.surrogate, row.attack): row.paper for row in rows.itertuples()}
        if len(points := {values[k]: Rate.bare(papers[k]) for k in papers.keys() & values}) > 1:
            return points
    return {}
