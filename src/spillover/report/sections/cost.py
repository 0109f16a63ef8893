"""Success against the budget, the gradient passes and any one setting."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from spillover.report.document import Section
from spillover.report.figures import budget_axis, chart, rate_of, spaced
from spillover.report.plotting.canvas import GREY, INK, PALETTE, Chart
from spillover.report.plotting.series import MEAN_SUCCESS, Series, curves, frontier
from spillover.report.run import ReportedRun, where
from spillover.report.sections.by_setting import success_by_setting
from spillover.study.store.manifest import NOISE

_TIES_WIDTH = 0.06


def section(run: ReportedRun) -> Section:
    charts = [*_success_by_budget(run), *_success_by_cost(run), *success_by_setting(run)]
    return Section("Budget and cost", charts=charts)


def _success_by_budget(run: ReportedRun) -> Iterator[Chart]:
    if run.strongest is None or run.means.eps.nunique() < 2:
        return
    series = attack_series(run, where(run.means, kind="attack"), "eps")
    noise = where(run.means, attack=NOISE, surrogate=run.attack.surrogate)
    if len(noise):
        series.append(Series(NOISE, INK, {row.eps: rate_of(row) for row in noise.itertuples()}))
    ticks, label = budget_axis(run)
    draw = partial(curves, panels={"": series}, ticks=ticks, axis_labels=(label, MEAN_SUCCESS))
    yield chart(run, "budget", f"Success against the budget. {key_to(series)}", draw)


def _success_by_cost(run: ReportedRun) -> Iterator[Chart]:
    """For one surrogate, since passes through different networks cost different amounts."""
    if run.strongest is None:
        return
    attacks = where(run.means, kind="attack", eps=run.eps, surrogate=run.attack.surrogate)
    attacks = attacks[attacks.gradient_passes > 0].sort_values("gradient_passes", kind="stable")
    if attacks.gradient_passes.nunique() < 2:
        return
    ties = attacks.groupby("gradient_passes").success_rate
    # The best of equal costs stays in place, and the others step aside to show their intervals.
    aside = (ties.rank("first", ascending=False) - 1) / ties.transform("size").clip(lower=6)
    width = np.ptp(np.log(attacks.gradient_passes)) * _TIES_WIDTH
    placed = attacks.assign(cost=attacks.gradient_passes * np.exp(aside * width))
    series = attack_series(run, placed, "cost")
    front = placed[placed.pareto].drop_duplicates("gradient_passes")
    draw = partial(
        frontier,
        front={row.attack: (row.cost, row.success_rate) for row in front.itertuples()},
        panels={"": series},
        ticks={passes: f"{passes:,.0f}" for passes in spaced(attacks.gradient_passes, log=True)},
        axis_labels=("Gradient passes for each image (log scale)", MEAN_SUCCESS),
        scale="log",
    )
    caption = (
        f"Success against cost on {run.attack.surrogate} {run.at(run.eps, run.defence)}. "
        "The line is the Pareto front: the best rate measured for each cost or less. Equal costs "
        f"are set slightly apart. {key_to(series)}"
    )
    yield chart(run, "cost", caption, draw)


def attack_series(run: ReportedRun, attacks: pd.DataFrame, x: str) -> list[Series]:
    """Only the strongest few get a name, and a colour that is the same in every chart."""
    names = ["surrogate", "attack"]
    rates = where(run.means, kind="attack").groupby(names, sort=False).success_rate.max()
    colours = dict(zip(rates.nlargest(len(PALETTE)).index, PALETTE, strict=False))
    series = []
    for (surrogate, attack), rows in attacks.groupby(names, sort=False):
        points = {getattr(row, x): rate_of(row) for row in rows.itertuples()}
        label = attack if attacks.surrogate.nunique() == 1 else f"{surrogate} / {attack}"
        colour = colours.get((surrogate, attack))
        series.append(Series(label, colour, points) if colour else Series("", GREY, points))
    return series


def key_to(series: list[Series]) -> str:
    unnamed = "" if all(line.label for line in series) else " The other attacks are grey."
    return f"Bars are 95% intervals.{unnamed}"
