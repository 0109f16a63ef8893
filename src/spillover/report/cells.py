"""What the sections' tables share."""

from typing import Any

import pandas as pd

from spillover.analysis.statistics import INCONCLUSIVE
from spillover.report.document import Cell, Heading, Table
from spillover.support.wording import MISSING, interval, percent, points, signed_interval

ATTACKS_BY_SURROGATE = Heading("attack", "surrogate")
PAIRED = (
    "Differences are in points, on the same images, with 95% intervals. One is inconclusive "
    "unless p < 0.05 after Holm's correction."
)
KIN = "† The target's encoder is of the same family as the surrogate's, which eases transfer."


def from_lines(
    title: str,
    caption: str,
    row_kind: Heading,
    rows: list[Heading],
    lines: list[dict[str, Cell]],
    secondary: bool,
) -> Table:
    """A table from each row's cells by column name. A row may lack some."""
    columns = dict.fromkeys(name for line in sorted(lines, key=len, reverse=True) for name in line)
    cells = [[line.get(name, Cell(MISSING)) for name in columns] for line in lines]
    headings = [Heading(name) for name in columns]
    return Table(title, caption, rows, headings, cells, row_kind, secondary=secondary)


def success_cell(row: Any) -> Cell:
    return rate_cell(row.success_rate, row.success_low, row.success_high, f"n = {row.n_correct:,}")


def difference_cell(row: Any) -> Cell:
    if pd.isna(row.difference):
        return Cell(MISSING)
    p_value = "p < 0.001" if row.p_holm < 0.001 else f"p = {row.p_holm:.3f}"
    outcome = INCONCLUSIVE if row.verdict == INCONCLUSIVE else p_value
    return Cell(points(row.difference), (signed_interval(row.low, row.high), outcome))


def passes_in_words(passes: float) -> str:
    return "unknown" if pd.isna(passes) else f"{passes:,.0f}"


def target_name(row: Any) -> str:
    return f"{row.target} (white-box)" if row.white_box else str(row.target)


def rate_cell(rate: float, low: float, high: float, *details: str) -> Cell:
    return Cell(percent(rate), tuple(filter(None, [interval(low, high), *details])))


def accuracy_cell(row: Any) -> Cell:
    return rate_cell(row.adversarial_accuracy, row.adversarial_low, row.adversarial_high)


def filled(candidates: list[Table]) -> list[Table]:
    return [table for table in candidates if table.rows and table.columns]


def mark_best(lines: list[list[Cell]]) -> None:
    """Mark the highest success in each column, unless all are equal as printed."""
    for position, column in enumerate(zip(*lines, strict=True)):
        rated = [cell for cell in column if cell.heat is not None]
        if len({cell.value for cell in rated}) > 1:
            top = max(rated, key=lambda cell: cell.heat or 0).value
            for line in lines:
                line[position] = line[position]._replace(best=line[position].value == top)
