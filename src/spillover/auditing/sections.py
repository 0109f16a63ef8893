"""The sections that open an audit's report."""

import math
from collections.abc import Iterator
from functools import partial

from spillover.auditing.exposure import ANY, AWARE, UNAWARE
from spillover.auditing.findings import aware_budget, explained
from spillover.auditing.record import audit_of
from spillover.report.cells import PAIRED, accuracy_cell, difference_cell, from_lines, rate_cell
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.figures import budget_axis, chart, rate_of
from spillover.report.plotting.canvas import INK, PALETTE, Chart
from spillover.report.plotting.series import Series, curves
from spillover.report.run import ReportedRun, where
from spillover.report.sections.transfer import around, transfer_tables
from spillover.study.store.manifest import NOISE
from spillover.support.wording import number, percent, points, signed_interval
from spillover.threats.budgets import budget, stated

_ATTACKERS = {ANY: "any attack or control", NOISE: "plain noise"}


def exposure(run: ReportedRun) -> Section:
    return Section("Exposure", charts=[*_exposure_chart(run)], tables=[*_exposure_table(run)])


def mitigations(run: ReportedRun) -> Section:
    budgets = run.results.mitigations.eps.unique()
    return Section("Mitigations", tables=[_mitigation_table(run, eps) for eps in budgets])


def baseline(run: ReportedRun) -> Section:
    return Section("Against the baseline", tables=[*_baseline_table(run)])


def each_attack(run: ReportedRun) -> Section | None:
    if not audit_of(run.manifest):
        return None
    return around("Each attack", run, transfer_tables(run, [run.defence]))


def leading_tables(run: ReportedRun) -> list[Table]:
    tables = [*_exposure_table(run), *_baseline_table(run), *mitigations(run).tables]
    return [table for table in tables if not table.secondary]


def _exposure_table(run: ReportedRun) -> Iterator[Table]:
    exposure = run.results.exposure
    lines: dict[str, dict[str, Cell]] = {}
    shares = {}
    for row in exposure.itertuples():
        column = stated(row.eps, run.manifest.norm)
        own_n = f"n = {row.n_correct:,}" if row.n_correct < exposure.n_correct.max() else ""
        cell = rate_cell(row.success_rate, row.success_low, row.success_high, own_n)
        heat = None if math.isnan(row.success_rate) else row.success_rate
        name = _ATTACKERS.get(row.attacker, row.attacker)
        lines.setdefault(name, {})[column] = cell._replace(heat=heat, best=row.attacker == ANY)
        if row.attacker == NOISE:
            total = where(exposure, eps=row.eps, attacker=ANY).success_rate.max()
            shares[column] = Cell(number(100 * explained(row.success_rate, total), ".0f"))
    if shares:
        lines["share that noise explains"] = shares
    if lines:
        caption = (
            f"{run.success} (n = {exposure.n_correct.max():,}), with 95% intervals. An image is "
            "lost if any of the attacker's attempts succeeds. Transfer needs no access to the "
            "model, queries need its answers, and white-box needs its weights. The budget applies "
            "at {} × {} pixels.".format(*run.manifest.size)
        )
        rows = [Heading(name) for name in lines]
        title, kind = "Exposure (%) with no mitigation", Heading("attacker")
        yield from_lines(title, run.labelled(caption), kind, rows, [*lines.values()], False)


def _baseline_table(run: ReportedRun) -> Iterator[Table]:
    if rows := list(run.results.baseline.itertuples()):
        caption = f"The share of images that are right when clean and under every attack. {PAIRED}"
        lines = [
            {
                "baseline": Cell(percent(row.baseline_accuracy)),
                "now": Cell(percent(row.accuracy), (f"n = {row.n:,}",)),
                "change": difference_cell(row),
            }
            for row in rows
        ]
        names = [Heading(budget(r.eps, run.manifest.norm) if r.eps else "clean") for r in rows]
        title = "Accuracy (%) against the baseline"
        yield from_lines(title, run.labelled(caption), Heading("ε"), names, lines, False)


def _exposure_chart(run: ReportedRun) -> Iterator[Chart]:
    exposure = run.results.exposure.dropna(subset="success_rate")
    if exposure.eps.nunique() < 2:
        return
    series = [
        Series(
            _ATTACKERS.get(name, name),
            INK if name == NOISE else colour,
            {row.eps: rate_of(row) for row in rows.itertuples()},
            dashed=name == NOISE,
        )
        for (name, rows), colour in zip(
            exposure.groupby("attacker", sort=False), PALETTE, strict=False
        )
    ]
    ticks, label = budget_axis(run)
    labels = label, "Exposure (%)"
    draw = partial(curves, panels={"": series}, ticks=ticks, axis_labels=labels)
    caption = "Exposure against the budget. Bars are 95% intervals."
    yield chart(run, "exposure", caption, draw)._replace(secondary=True)


def _mitigation_table(run: ReportedRun, eps: float) -> Table:
    rows = where(run.results.mitigations, eps=eps)
    lines: dict[str, dict[str, Cell]] = {}
    for row in rows.itertuples():
        change = signed_interval(row.clean_change_low, row.clean_change_high)
        clean = Cell(points(row.clean_change), (change, f"to {percent(row.clean_accuracy)}"))
        accuracy = accuracy_cell(row)
        before = f"from {percent(row.undefended_accuracy)}"
        lines.setdefault(row.defence, {"clean change": clean}).update(
            {
                f"accuracy, {row.attacker}": accuracy._replace(details=(*accuracy.details, before)),
                f"gain, {row.attacker}": difference_cell(row),
            }
        )
    attackers = f"The {UNAWARE} attacker ignores the mitigation"
    if AWARE in set(rows.attacker):
        attackers += f"; the {AWARE} one also attacks through it"
    caption = (
        f"Accuracy (%) is the share of all {rows.n.max():,} images that stay right under every "
        f"attack and control, and the gain is over no mitigation. {attackers}. {PAIRED}"
    )
    return from_lines(
        f"Mitigations {run.at(eps)}",
        run.labelled(caption),
        Heading("mitigation"),
        [Heading(name) for name in lines],
        list(lines.values()),
        secondary=eps != aware_budget(run),
    )
