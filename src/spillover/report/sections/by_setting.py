"""Success against one setting, for attacks that differ in that number alone."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from spillover.analysis.statistics import Rate
from spillover.report.figures import chart, rate_of, spaced
from spillover.report.plotting.canvas import PALETTE, Chart
from spillover.report.plotting.series import MEAN_SUCCESS, Series, curves
from spillover.report.run import ReportedRun, where
from spillover.support.specs import split_settings

_NUMERIC_SETTING = re.compile(r"\b(\w+)=(-?\d[\d.]*(?:e[-+]?\d+)?)")
_FEWEST_VALUES = 3

# The rows of `transfer_means` for attacks that differ in one setting, by its value.
_Family = dict[float, Any]


def success_by_setting(run: ReportedRun) -> Iterator[Chart]:
    """A chart for each number, such as `m` or `steps`, that alone sets some attacks apart."""
    for position, (setting, families) in enumerate(_families(run).items(), 1):
        series = []
        for family, colour in zip(families, PALETTE, strict=False):
            first = family[min(family)]
            shortest = min((row.attack for row in family.values()), key=len)
            label = split_settings(shortest)[0] if len(families) == 1 else shortest
            if run.means.surrogate.nunique() > 1:
                label = f"{first.surrogate} / {label}"
            series.append(Series(label, colour, {x: rate_of(row) for x, row in family.items()}))
            if published := _published_points(run, family):
                series.append(Series(f"{label}, paper", colour, published, dashed=True))
        draw = partial(
            curves,
            panels={"": series},
            ticks={x: f"{x:.3g}" for x in spaced([x for family in families for x in family])},
            axis_labels=(setting, MEAN_SUCCESS),
        )
        caption = f"Success against {setting} {run.at(run.eps)}. Bars are 95% intervals."
        yield chart(run, f"setting-{position}", caption, draw)


def _families(run: ReportedRun) -> dict[str, list[_Family]]:
    recipes = {(s.surrogate, s.attack): s.recipe or "" for s in run.manifest.sets}
    alike: dict[tuple[str, str, str], _Family] = {}
    for row in where(run.means, kind="attack", eps=run.eps).itertuples():
        recipe = recipes[row.surrogate, row.attack]
        for match in _NUMERIC_SETTING.finditer(recipe):
            rest = recipe[: match.start(2)] + recipe[match.end(2) :]
            alike.setdefault((match[1], row.surrogate, rest), {})[float(match[2])] = row
    families: dict[str, list[_Family]] = {}
    for (setting, *_), family in alike.items():
        if len(family) >= _FEWEST_VALUES:
            families.setdefault(setting, []).append(family)
    return families


def _published_points(run: ReportedRun, family: _Family) -> dict[float, Rate]:
    """The family's published means, from the first table that has several of them."""
    values = {(row.surrogate, row.attack): x for x, row in family.items()}
    means = where(run.results.published, target="", eps=run.eps, defence=run.defence)
    for _, rows in means.groupby(["title", "table"], sort=False):
        papers = {(row.surrogate, row.attack): row.paper for row in rows.itertuples()}
        if len(points := {values[k]: Rate.bare(papers[k]) for k in papers.keys() & values}) > 1:
            return points
    return {}
