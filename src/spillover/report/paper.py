"""What goes into a paper: one table with chosen rows and columns, or one figure."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spillover.analysis.outcomes import Condition
from spillover.analysis.results import Results
from spillover.analysis.statistics import mean_rate
from spillover.report.cells import ATTACKS_BY_SURROGATE, KIN, mark_best, passes_in_words, rate_cell
from spillover.report.document import Cell, Heading, Table
from spillover.report.formats import latex
from spillover.report.outline import sections
from spillover.report.run import ReportedRun, condition_of, where
from spillover.study.store.manifest import NOISE
from spillover.support.errors import InputError, unknown
from spillover.support.naming import as_list
from spillover.support.wording import MISSING, listed
from spillover.threats.budgets import budget

MEAN, PASSES = "mean", "passes"
Names = Sequence[str] | None


class Paper:
    def __init__(self, results: Results) -> None:
        self._run = ReportedRun.of(results)

    def figure(self, name: str) -> Any:
        charts = {c.name: c for s in sections(self._run) for c in (*s.stand_ins, *s.charts)}
        if name not in charts:
            raise unknown("figure", name, charts)
        return charts[name].figure()

    def table(
        self,
        rows: Names,
        columns: Names,
        surrogates: Names,
        eps: float | None,
        defence: str,
        intervals: bool,
    ) -> Table:
        run = self._run
        eps, (defence,) = self._budget(eps), _chosen("defence", [defence], run.defences)
        means = list(where(run.results.transfer_means, eps=eps, defence=defence).itertuples())
        by_name = {(row.surrogate, row.attack): row for row in means}
        lines = [
            by_name[surrogate, attack]
            for surrogate in _chosen("surrogate", surrogates, (row.surrogate for row in means))
            for attack in _chosen("row", rows, (row.attack for row in means))
            if (surrogate, attack) in by_name
        ]
        if not lines:
            raise InputError("The run has no attack that fits this choice of rows.")
        targets = list(run.outcomes.rows[condition_of(lines[0]).clean])
        names = _chosen("column", columns, [*targets, MEAN, PASSES])
        shown = [name for name in names if name in targets]
        cells = [[self._cell(row, name, shown or targets) for name in names] for row in lines]
        for surrogate in {row.surrogate for row in lines}:
            pairs = zip(lines, cells, strict=True)
            mark_best([c for row, c in pairs if (row.surrogate, row.kind) == (surrogate, "attack")])
        counts = sorted(
            run.pooled[condition_of(lines[0]).clean, t].n_correct for t in shown or targets
        )
        sizes = " to ".join(dict.fromkeys(f"{count:,}" for count in (counts[0], counts[-1])))
        caption = f"{run.success}{', with its 95% interval' if intervals else ''}; n = {sizes}."
        if any(cell.white_box for line in cells for cell in line):
            caption += " * Crafted on this model, and left out of the mean."
        if any(cell.kin for line in cells for cell in line):
            caption += f" {KIN}"
        sets = where(run.results.distances, eps=eps).query("dead_gradients > 0")
        failed = set(zip(sets.surrogate, sets.attack, strict=True))
        if dead := [row.attack for row in lines if (row.surrogate, row.attack) in failed]:
            caption += f" On some images, {listed([*dict.fromkeys(dead)])} did not work at all."
        return Table(
            title=f"Success (%) {run.at(eps, defence)}",
            caption=run.labelled(f"{caption} {run.doubt or ''}".strip()),
            rows=[Heading(row.attack, row.surrogate) for row in lines],
            columns=[Heading(name) for name in names],
            cells=[[c if intervals else c._replace(details=()) for c in line] for line in cells],
            row_kind=ATTACKS_BY_SURROGATE,
        )

    def latex(
        self, table: Table, rename: Mapping[str, str], label: str | None, caption: str | None
    ) -> str:
        cells = self._run.outcomes.cells
        _chosen(
            "name", list(rename), [*cells.attack, *cells.surrogate, *cells.target, MEAN, PASSES]
        )
        label = label or latex.label_of(self._run.results.folder.path.resolve().name, table.title)

        def renamed(headings: Iterable[Heading]) -> list[Heading]:
            return [Heading(*(rename.get(name, name) for name in each)) for each in headings]

        table = replace(table, rows=renamed(table.rows), columns=renamed(table.columns))
        if len(groups := {row.group for row in table.rows}) == 1:
            rows, title = (
                [Heading(row.name) for row in table.rows],
                f"{table.title}, from {groups.pop()}",
            )
            table = replace(table, title=title, rows=rows, row_kind=Heading(table.row_kind.name))
        if caption:
            table = replace(table, title=f"{caption.rstrip('. ')}. {table.title}")
        return latex.alone(table, label, may_split=False)

    def _budget(self, eps: float | None) -> float:
        run = self._run
        near = [
            each for each in run.budgets if eps is None or math.isclose(each, eps, rel_tol=3e-3)
        ]
        if len(near) != 1:
            budgets = ", ".join(budget(each, run.manifest.norm) for each in run.budgets)
            raise InputError(f"Give eps as one of the run's budgets: {budgets}.")
        return near[0]

    def _cell(self, row: Any, column: str, targets: Sequence[str]) -> Cell:
        outcomes, condition = self._run.outcomes, condition_of(row)
        scored: Condition = condition.noise if row.attack == NOISE else condition
        if column not in targets and column == PASSES:
            by_queries = outcomes.queries.get(condition)
            return Cell(
                f"{by_queries:,} queries" if by_queries else passes_in_words(row.gradient_passes)
            )
        black_box = [t for t in targets if (row.surrogate, t) not in outcomes.white_box]
        (hits,), trials = outcomes.successes([scored], [column] if column in targets else black_box)
        # A mean over fewer targets could not be set beside the others.
        if not trials.any() or (column not in targets and len(trials) < len(black_box)):
            return Cell(MISSING)
        rate, low, high, _ = mean_rate(hits, trials)
        white_box = column in targets and column not in black_box
        kin = row.attack != NOISE and (row.surrogate, column) in self._run.kin
        return rate_cell(rate, low, high)._replace(heat=rate, white_box=white_box, kin=kin)


def _chosen(kind: str, wanted: Names, present: Iterable[str]) -> list[str]:
    known = list(dict.fromkeys(present))
    for name in (wanted := as_list(wanted)):
        if name not in known:
            raise unknown(kind, name, known)
    return list(wanted) or known
