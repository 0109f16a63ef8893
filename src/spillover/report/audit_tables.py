"""The sections that open an audit's report."""

import math
from collections.abc import Iterator
from functools import partial

from spillover.report import plots
from spillover.report.audit import ANY, AWARE, UNAWARE
from spillover.report.audit_findings import aware_budget, explained
from spillover.report.charts import budget_axis, chart, rate_of
from spillover.report.drawing import INK, PALETTE, Chart
from spillover.report.focus import Focus, where
from spillover.report.grids import accuracy_cell, rate_cell
from spillover.report.layout import Cell, Heading, Section, Table
from spillover.report.plots import Series
from spillover.report.tables import PAIRED, difference_cell, from_lines
from spillover.report.wording import budget, number, percent, points, signed_interval
from spillover.study.manifest import NOISE

_ATTACKERS = {ANY: "any attack or control", NOISE: "plain noise"}


def sections(focus: Focus) -> list[Section]:
    budgets = focus.results.mitigations.eps.unique()
    return [
        Section("Exposure", charts=[*_exposure_chart(focus)], tables=[*_exposure_table(focus)]),
        Section("Mitigations", tables=[_mitigation_table(focus, eps) for eps in budgets]),
    ]


def _exposure_table(focus: Focus) -> Iterator[Table]:
    exposure = focus.results.exposure
    lines: dict[str, dict[str, Cell]] = {}
    shares = {}
    for row in exposure.itertuples():
        column = f"ε = {budget(row.eps, focus.manifest.norm)}"
        cell = rate_cell(row.success_rate, row.success_low, row.success_high)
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
            f"{focus.success} (n = {exposure.n_correct.max():,}), with 95% intervals. An image is "
            "lost if any of the attacker's attempts succeeds. Transfer needs no access to the "
            "model, queries need its scores, and white-box needs its weights. The budget applies "
            "at {} × {} pixels.".format(*focus.manifest.size)
        )
        rows = [Heading(name) for name in lines]
        title, kind = "Exposure (%) with no mitigation", Heading("attacker")
        yield from_lines(title, focus.labelled(caption), kind, rows, [*lines.values()], False)


def _exposure_chart(focus: Focus) -> Iterator[Chart]:
    exposure = focus.results.exposure.dropna(subset="success_rate")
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
    ticks, label = budget_axis(focus)
    labels = label, "Exposure (%)"
    draw = partial(plots.curves, panels={"": series}, ticks=ticks, axis_labels=labels)
    caption = "Exposure against the budget. Bars are 95% intervals."
    yield chart(focus, "exposure", caption, draw)._replace(secondary=True)


def _mitigation_table(focus: Focus, eps: float) -> Table:
    rows = where(focus.results.mitigations, eps=eps)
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
        f"Mitigations {focus.at(eps)}",
        focus.labelled(caption),
        Heading("mitigation"),
        [Heading(name) for name in lines],
        list(lines.values()),
        secondary=eps != aware_budget(focus),
    )
