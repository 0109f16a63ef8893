"""Tables in the layout that papers use: surrogate and attack down, targets across."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from spillover.report.focus import Focus, where
from spillover.report.layout import Cell, Heading, Table
from spillover.report.outcomes import Condition
from spillover.report.wording import MISSING, interval, percent
from spillover.study.manifest import NO_SURROGATE, NOISE

_CLEAN_ROWS = [Heading("clean accuracy"), Heading("n right when clean")]


def transfer_table(focus: Focus, eps: float, defence: str) -> Table:
    grid = _grid(focus, eps, defence, _success)
    means = {
        Heading(row.attack, row.surrogate): row
        for row in where(focus.results.transfer_means, eps=eps, defence=defence).itertuples()
    }
    caption = f"{focus.success}, with its 95% Wilson interval."
    if focus.results.seeds.seeds.max() > 1:
        caption += " Seeds are pooled, and each image counts once."
    if not means:
        title = f"Controls (%) {focus.at(eps, defence)}" if eps else "Clean accuracy (%)"
        return replace(grid, title=title, caption=focus.labelled(caption))
    caption += f" {_star(focus)}, which is left out of the transfer mean."
    cells = [
        [*line, _success(means[row], None) if row in means else Cell()]
        for row, line in zip(grid.rows, grid.cells, strict=True)
    ]
    rivals = [row for row, mean in means.items() if mean.kind == "attack"]
    for surrogate in {row.group for row in rivals}:
        _mark_best([cells[grid.rows.index(row)] for row in rivals if row.group == surrogate])
    return replace(
        grid,
        title=f"Success (%) {focus.at(eps, defence)}",
        caption=focus.labelled(caption),
        columns=[*grid.columns, Heading("transfer mean")],
        cells=cells,
    )


def accuracy_table(focus: Focus, eps: float) -> Table:
    caption = f"The share of all images classified right, with its 95% interval. {_star(focus)}."
    return replace(
        _grid(focus, eps, focus.defence, lambda row, _: accuracy_cell(row)),
        title=f"Accuracy (%) {focus.at(eps, focus.defence)}",
        caption=focus.labelled(caption),
        secondary=True,
    )


def seed_table(focus: Focus, eps: float) -> Table:
    caption = f"The mean ± the standard deviation of the seeds' success rates. {_star(focus)}."
    return replace(
        _grid(focus, eps, focus.defence, _spread),
        title=f"Spread over seeds (%) {focus.at(eps, focus.defence)}",
        caption=focus.labelled(caption),
        secondary=True,
    )


def rate_cell(rate: float, low: float, high: float, *details: str) -> Cell:
    return Cell(percent(rate), tuple(filter(None, [interval(low, high), *details])))


def accuracy_cell(row: Any) -> Cell:
    return rate_cell(row.adversarial_accuracy, row.adversarial_low, row.adversarial_high)


def _star(focus: Focus) -> str:
    access = "White-box or by queries" if focus.outcomes.queries else "White-box"
    return f"* {access}: the images were crafted on this model"


def _grid(focus: Focus, eps: float, defence: str, show: Callable[[Any, Any], Cell]) -> Table:
    """`show` makes a cell from a row of `seeds` and its clean row."""
    noise = Condition(NO_SURROGATE, NOISE, eps, defence)
    targets = list(focus.outcomes.rows.get(noise.clean, {}))
    clean = [focus.pooled[noise.clean, target] for target in targets]
    means = where(focus.results.transfer_means, eps=eps, defence=defence)
    rows = [Heading(row.attack, row.surrogate) for row in means.itertuples()]
    if not rows and noise in focus.outcomes.rows:
        rows = [Heading(NOISE)]

    def cell(heading: Heading, clean_row: Any) -> Cell:
        attack = noise._replace(surrogate=heading.group, attack=heading.name)
        row = focus.pooled.get((noise if heading.name == NOISE else attack, clean_row.target))
        if row is None:
            return Cell(MISSING)
        white_box = (heading.group, row.target) in focus.outcomes.white_box
        return show(row, clean_row)._replace(white_box=white_box)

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
        secondary=(eps, defence) != (focus.eps, focus.defence),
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


def _mark_best(lines: list[list[Cell]]) -> None:
    """Mark the highest success in each column, unless all are equal as printed."""
    for position, column in enumerate(zip(*lines, strict=True)):
        rated = [cell for cell in column if cell.heat is not None]
        if len({cell.value for cell in rated}) > 1:
            top = max(rated, key=lambda cell: cell.heat or 0).value
            for line in lines:
                line[position] = line[position]._replace(best=line[position].value == top)
