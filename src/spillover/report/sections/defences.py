"""The defences, ranked by accuracy under attack."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from spillover.report.cells import (
    PAIRED,
    accuracy_cell,
    difference_cell,
    filled,
    from_lines,
    target_name,
)
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.figures import chart
from spillover.report.plotting.canvas import Chart, shifts
from spillover.report.run import ReportedRun, where
from spillover.study.store.manifest import NO_DEFENCE
from spillover.support.wording import counted, percent, points


def section(run: ReportedRun) -> Section:
    return Section("Defences", charts=[*_defence_shifts(run)], tables=_tables(run))


def leading_tables(run: ReportedRun) -> list[Table]:
    return [table for table in _tables(run) if not table.secondary]


def _tables(run: ReportedRun) -> list[Table]:
    kinds = product((False, True), run.budgets)
    return filled([_defence_table(run, eps, by_target=by_target) for by_target, eps in kinds])


def _defence_table(run: ReportedRun, eps: float, *, by_target: bool) -> Table:
    ranked = run.results.defences if by_target else run.results.defence_means
    rows = list(where(ranked, eps=eps).itertuples())
    scope = "for each target" if by_target else "over black-box targets"
    return from_lines(
        f"Defences {scope} {run.at(eps)}",
        run.labelled(
            "Ranked by accuracy (%) under attack over all images: an image counts only if it is "
            f"classified right under every attack. {PAIRED}"
        ),
        Heading("defence", "target" if by_target else ""),
        [Heading(row.defence, target_name(row) if by_target else "") for row in rows],
        [
            {
                "rank": Cell(str(row.rank)),
                "accuracy under attack": accuracy_cell(row)._replace(best=row.rank == 1),
                "against none": Cell() if row.defence == NO_DEFENCE else difference_cell(row),
                "clean accuracy": Cell(percent(row.clean_accuracy), (f"n = {row.n:,}",)),
                "clean change": Cell("" if row.defence == NO_DEFENCE else points(-row.clean_cost)),
            }
            for row in rows
        ],
        secondary=eps != run.eps or (by_target and len(run.results.defence_means) > 0),
    )


def _defence_shifts(run: ReportedRun) -> Iterator[Chart]:
    ranked = where(run.results.defence_means, eps=run.eps)
    if len(ranked):
        draw = partial(
            shifts,
            labels=list(ranked.defence),
            clean=ranked.clean_accuracy.to_numpy(),
            attacked=ranked.adversarial_accuracy.to_numpy(),
            axis_label="Accuracy over all images (%)",
        )
        targets = counted(ranked.targets.max(), "black-box target")
        caption = f"Clean and worst-case accuracy {run.at(run.eps)}, over {targets}."
        yield chart(run, "defences", caption, draw)
