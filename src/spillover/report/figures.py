"""What the sections' charts share."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from spillover.analysis.statistics import Rate
from spillover.report.plotting.canvas import Chart
from spillover.report.run import ReportedRun
from spillover.threats.budgets import budget
from spillover.threats.catalogue import threat_of

_MOST_TICKS = 8


def chart(run: ReportedRun, name: str, caption: str, draw: Callable[..., None]) -> Chart:
    return Chart(name, caption, draw, footnote=run.labelled(""))


def budget_axis(run: ReportedRun) -> tuple[dict[float, str], str]:
    """Its ticks and its label."""
    norm = run.manifest.norm
    ticks = {eps: budget(eps, norm).removesuffix("/255") for eps in spaced(run.budgets)}
    if not (threat := threat_of(norm)).is_ball:
        return ticks, f"The {threat.label}'s share of the area"
    return ticks, f"Budget ε ({threat.label}{', in 255ths' if threat.each_pixel else ''})"


def rate_of(row: Any) -> Rate:
    return Rate(row.success_rate, row.success_low, row.success_high, row.n_correct)


def spaced(values: Iterable[float], log: bool = False) -> list[Any]:
    """The distinct values, less those too close to the one before."""
    distinct = np.unique(list(values))
    places = np.log(distinct) if log else distinct
    # A log axis has longer labels.
    gap = np.ptp(places) / (_MOST_TICKS if log else 2 * _MOST_TICKS)
    kept = [0]
    for position, place in enumerate(places):
        if place - places[kept[-1]] > gap:
            kept.append(position)
    return list(distinct[kept])
