"""Each attack against its controls, and against the other attacks."""

from collections.abc import Iterator
from functools import partial

from spillover.report.cells import (
    ATTACKS_BY_SURROGATE,
    PAIRED,
    difference_cell,
    filled,
    from_lines,
    passes_in_words,
    success_cell,
)
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.figures import chart, rate_of
from spillover.report.plotting.canvas import ACCENT, GREY, Bar, Chart, bar_chart
from spillover.report.plotting.series import MEAN_SUCCESS
from spillover.report.run import ReportedRun, condition_of, highest, where
from spillover.study.store.manifest import NOISE, shuffled


def section(run: ReportedRun) -> Section:
    return Section(
        "Attacks and their controls",
        "Noise is random signs within the same budget. Only success beyond a control's is due to "
        "the attack.",
        charts=[*_attacks_and_controls(run)],
        tables=filled([_comparison_table(run, eps) for eps in run.budgets]),
    )


def _comparison_table(run: ReportedRun, eps: float) -> Table:
    attacks = where(run.means, eps=eps, kind="attack")
    costs_differ = attacks.gradient_passes.nunique() > 1
    lines = []
    for row in attacks.itertuples():
        leader = highest(where(attacks, surrogate=row.surrogate), "success_rate").attack
        rivals = {"noise": NOISE, "shuffled": shuffled(row.attack), "best attack": leader}
        lines.append(
            {
                "transfer mean": success_cell(row),
                "gradient passes": Cell(
                    passes_in_words(row.gradient_passes),
                    ("Pareto front",) * (costs_differ and row.pareto),
                ),
                **{
                    f"against {name}": difference_cell(run.compared[condition_of(row), rival])
                    for name, rival in rivals.items()
                    if (condition_of(row), rival) in run.compared
                },
            }
        )
    return from_lines(
        f"Paired comparisons {run.at(eps, run.defence)}",
        run.labelled(f"Mean success (%) on black-box targets. {PAIRED}"),
        ATTACKS_BY_SURROGATE,
        [Heading(row.attack, row.surrogate) for row in attacks.itertuples()],
        lines,
        secondary=eps != run.eps,
    )


def _attacks_and_controls(run: ReportedRun) -> Iterator[Chart]:
    means = where(run.means, eps=run.eps)
    bars = []
    for surrogate, rows in means.groupby("surrogate", sort=False):
        if means.surrogate.nunique() > 1:
            bars.append(Bar(surrogate))
        for row in rows.itertuples():
            bars.append(Bar(row.attack, rate_of(row), ACCENT if row.kind == "attack" else GREY))
    if bars:
        caption = (
            f"Attacks (blue) and controls (grey) {run.at(run.eps, run.defence)}, with 95% "
            "intervals."
        )
        draw = partial(bar_chart, rows=bars, axis_label=MEAN_SUCCESS)
        yield chart(run, "attacks", caption, draw)
