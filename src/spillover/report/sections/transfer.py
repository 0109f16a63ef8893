"""Transfer, in the layout that papers use: surrogate and attack down, targets across."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from spillover.analysis.outcomes import Condition
from spillover.report.cells import (
    KIN,
    accuracy_cell,
    filled,
    from_lines,
    mark_best,
    rate_cell,
    success_cell,
    target_name,
)
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.figures import chart, rate_of
from spillover.report.plotting.canvas import Bar, Chart, bar_chart, heat_map
from spillover.report.run import ReportedRun, where
from spillover.study.store.manifest import NO_SURROGATE, NOISE
from spillover.support.wording import MISSING, percent

_CLEAN_ROWS = [Heading("clean accuracy"), Heading("n right when clean")]
_FEW_TARGETS = 8


def section(run: ReportedRun) -> Section:
    worst_cases = []
    if run.results.worst_case.attacks.max() > 1:
        worst_cases = [_worst_case_table(run, eps) for eps in run.budgets]
    return around("Transfer", run, transfer_tables(run), worst_cases)


def around(
    title: str, run: ReportedRun, success: list[Table], more: Sequence[Table] = ()
) -> Section:
    """The section with these transfer tables."""
    others = [_accuracy_table(run, eps) for eps in run.budgets if eps]
    if run.results.seeds.seeds.max() > 1:
        others += [_seed_table(run, eps) for eps in run.budgets if eps]
    leading = [table for table in success if not table.secondary]
    return Section(
        title,
        charts=[*_success_by_target(run)],
        tables=[*success, *filled([*others, *more])],
        stand_ins=[chart for table in leading for chart in _transfer_map(run, table)],
    )


def transfer_tables(run: ReportedRun, defences: Sequence[str] = ()) -> list[Table]:
    kinds = product(defences or run.defences, run.budgets)
    return filled([_transfer_table(run, eps, defence) for defence, eps in kinds])


def _transfer_table(run: ReportedRun, eps: float, defence: str) -> Table:
    grid = _grid(run, eps, defence, _success)
    means = {
        Heading(row.attack, row.surrogate): row
        for row in where(run.results.transfer_means, eps=eps, defence=defence).itertuples()
    }
    caption = f"{run.success}, with its 95% Wilson interval."
    if run.results.seeds.seeds.max() > 1:
        caption += " Seeds are pooled, and each image counts once."
    if not means:
        title = f"Controls (%) {run.at(eps, defence)}" if eps else "Clean accuracy (%)"
        return replace(grid, title=title, caption=run.labelled(caption))
    caption += f" {_star(run)}, which is left out of the transfer mean.{_dagger(grid)}"
    cells = [
        [*line, _success(means[row], None) if row in means else Cell()]
        for row, line in zip(grid.rows, grid.cells, strict=True)
    ]
    rivals = [row for row, mean in means.items() if mean.kind == "attack"]
    for surrogate in {row.group for row in rivals}:
        mark_best([cells[grid.rows.index(row)] for row in rivals if row.group == surrogate])
    return replace(
        grid,
        title=f"Success (%) {run.at(eps, defence)}",
        caption=run.labelled(caption),
        columns=[*grid.columns, Heading("transfer mean")],
        cells=cells,
    )


def _accuracy_table(run: ReportedRun, eps: float) -> Table:
    grid = _grid(run, eps, run.defence, lambda row, _: accuracy_cell(row))
    caption = f"The share of all images classified right, with its 95% interval. {_star(run)}."
    return replace(
        grid,
        title=f"Accuracy (%) {run.at(eps, run.defence)}",
        caption=run.labelled(caption + _dagger(grid)),
        secondary=True,
    )


def _seed_table(run: ReportedRun, eps: float) -> Table:
    caption = f"The mean ± the standard deviation of the seeds' success rates. {_star(run)}."
    return replace(
        grid := _grid(run, eps, run.defence, _spread),
        title=f"Spread over seeds (%) {run.at(eps, run.defence)}",
        caption=run.labelled(caption + _dagger(grid)),
        secondary=True,
    )


def _star(run: ReportedRun) -> str:
    access = "White-box or by queries" if run.outcomes.queries else "White-box"
    return f"* {access}: the images were crafted on this model"


def _dagger(table: Table) -> str:
    return f" {KIN}" if table.marks_kin else ""


def _grid(run: ReportedRun, eps: float, defence: str, show: Callable[[Any, Any], Cell]) -> Table:
    """`show` makes a cell from a row of `seeds` and its clean row."""
    noise = Condition(NO_SURROGATE, NOISE, eps, defence)
    targets = list(run.outcomes.rows.get(noise.clean, {}))
    clean = [run.pooled[noise.clean, target] for target in targets]
    means = where(run.results.transfer_means, eps=eps, defence=defence)
    rows = [Heading(row.attack, row.surrogate) for row in means.itertuples()]
    if not rows and noise in run.outcomes.rows:
        rows = [Heading(NOISE)]

    def cell(heading: Heading, clean_row: Any) -> Cell:
        attack = noise._replace(surrogate=heading.group, attack=heading.name)
        row = run.pooled.get((noise if heading.name == NOISE else attack, clean_row.target))
        if row is None:
            return Cell(MISSING)
        white_box = (pair := (heading.group, row.target)) in run.outcomes.white_box
        kin = heading.name != NOISE and pair in run.kin
        return show(row, clean_row)._replace(white_box=white_box, kin=kin)

    return Table(
        title="",
        caption="",
        rows=[*_CLEAN_ROWS, *rows],
        columns=[Heading(target) for target in targets],
        cells=[
            [accuracy_cell(row) for row in clean],
            [Cell(f"{row.n_correct:,}", (f"of {row.n:,}",)) for row in clean],
            *[[cell(heading, row) for row in clean] for heading in rows],
        ],
        row_kind=Heading("attack", "surrogate"),
        column_kind=Heading("target"),
        secondary=(eps, defence) != (run.eps, run.defence),
    )


def _success(row: Any, clean: Any) -> Cell:
    own_n = clean is not None and row.n_correct != clean.n_correct
    details = [f"n = {row.n_correct:,}"] if own_n else []
    if clean is not None and row.no_answers:
        details.append(f"{row.no_answers:,} unanswered")
    cell = rate_cell(row.success_rate, row.success_low, row.success_high, *details)
    return cell._replace(heat=row.success_rate if row.n_correct else None)


def _spread(row: Any, _: Any) -> Cell:
    return Cell(percent(row.seed_mean), (f"± {percent(row.seed_std)}",) if row.seeds > 1 else ())


def _worst_case_table(run: ReportedRun, eps: float) -> Table:
    rows = list(where(run.results.worst_case, eps=eps, defence=run.defence).itertuples())
    return from_lines(
        f"Worst case over attacks (%) {run.at(eps, run.defence)}",
        run.labelled(
            "An image is lost if any of the attacks fools the target on it. Accuracy is over all "
            "images, and intervals are 95%. * Crafted on this model."
        ),
        Heading("target"),
        [Heading(target_name(row)) for row in rows],
        [
            {
                "attacks": Cell(str(row.attacks)),
                "success": success_cell(row)._replace(white_box=row.white_box),
                "accuracy": accuracy_cell(row)._replace(white_box=row.white_box),
            }
            for row in rows
        ],
        secondary=True,
    )


def _transfer_map(run: ReportedRun, table: Table) -> Iterator[Chart]:
    """The transfer table as a picture, for slides and papers."""
    lines = [
        (" / ".join(filter(None, [row.group, row.name])), cells)
        for row, cells in zip(table.rows, table.cells, strict=True)
        if any(cell.heat is not None for cell in cells)
    ]
    if lines:
        marks = "* white-box; † same family of encoder" if table.marks_kin else "* white-box"
        draw = partial(
            heat_map,
            heat=np.array([[cell.heat for cell in cells] for _, cells in lines], dtype=float),
            texts=[[cell.text for cell in cells] for _, cells in lines],
            rows=[name for name, _ in lines],
            columns=[column.name for column in table.columns],
            axis_labels=(f"{table.title}; {marks}", ""),
        )
        yield chart(run, "transfer", table.title, draw)


def _success_by_target(run: ReportedRun) -> Iterator[Chart]:
    """An overview, where there are more targets than a table shows at a glance."""
    if run.strongest is not None and len(run.targets) > _FEW_TARGETS:
        bars = [Bar(row.target, rate_of(row)) for row in run.targets.itertuples()]
        attack = f"{run.attack.attack} {run.at(run.eps, run.defence)}"
        caption = f"Each black-box target under the strongest attack, {attack}, with 95% intervals."
        draw = partial(bar_chart, rows=bars, axis_label="Success (%)")
        yield chart(run, "targets", caption, draw)
