"""One setting at a time: the accuracy-preservation sweep, and attacks that differ in a number."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from spillover.report import plots
from spillover.report.charts import chart, rate_of, spaced
from spillover.report.drawing import INK, PALETTE, Chart
from spillover.report.focus import Focus, where
from spillover.report.layout import Cell, Heading, Section, Table
from spillover.report.plots import Series
from spillover.report.statistics import Rate
from spillover.report.wording import MISSING, counted, percent
from spillover.specs import split_settings

_PLAIN_MODEL = "none"
_NUMERIC_SETTING = re.compile(r"\b(\w+)=(-?\d[\d.]*(?:e[-+]?\d+)?)")
_FEWEST_VALUES = 3

# The rows of `transfer_means` for attacks that differ in one setting, by its value.
_Family = dict[float, Any]


def preservation(focus: Focus) -> Section:
    return Section(
        "Accuracy under feature transformation",
        "A transformation is useful to an attack only while the surrogate still classifies well.",
        charts=[*_preservation_chart(focus)],
        tables=preservation_tables(focus),
    )


def preservation_tables(focus: Focus) -> list[Table]:
    tables = []
    for name, plain, strategies in _sweeps(focus):
        radii = sorted({r for rows in strategies.values() for r in rows.r})
        lines = [dict(zip(rows.r, rows.accuracy, strict=True)) for rows in strategies.values()]
        table = Table(
            title=f"Accuracy (%) of {name}, which is {percent(plain)} untransformed",
            caption=_sweep_caption(focus, "The magnitude r runs across."),
            rows=[Heading(strategy) for strategy in strategies],
            columns=[Heading(f"{r:g}") for r in radii],
            cells=[
                [
                    Cell(percent(line[r]), heat=line[r]) if r in line else Cell(MISSING)
                    for r in radii
                ]
                for line in lines
            ],
            row_kind=Heading("strategy"),
            secondary=True,
        )
        tables.append(table)
    return tables


def success_by_setting(focus: Focus) -> Iterator[Chart]:
    """A chart for each number, such as `m` or `steps`, that alone sets some attacks apart."""
    for position, (setting, families) in enumerate(_families(focus).items(), 1):
        series = []
        for family, colour in zip(families, PALETTE, strict=False):
            first = family[min(family)]
            shortest = min((row.attack for row in family.values()), key=len)
            label = split_settings(shortest)[0] if len(families) == 1 else shortest
            if focus.means.surrogate.nunique() > 1:
                label = f"{first.surrogate} / {label}"
            series.append(Series(label, colour, {x: rate_of(row) for x, row in family.items()}))
            if published := _published_points(focus, family):
                series.append(Series(f"{label}, paper", colour, published, dashed=True))
        draw = partial(
            plots.curves,
            panels={"": series},
            ticks={x: f"{x:.3g}" for x in spaced([x for family in families for x in family])},
            axis_labels=(setting, plots.MEAN_SUCCESS),
        )
        caption = f"Success against {setting} {focus.at(focus.eps)}. Bars are 95% intervals."
        yield chart(focus, f"setting-{position}", caption, draw)


def _sweeps(focus: Focus) -> Iterator[tuple[str, float, dict[str, pd.DataFrame]]]:
    """Each sweep's name, the plain model's accuracy, and the rows of each strategy."""
    for (surrogate, site), rows in focus.results.sweep.groupby(["surrogate", "site"], sort=False):
        changed = rows[rows.strategy != _PLAIN_MODEL].groupby(["strategy", "signed"], sort=False)
        strategies = {name + ", signed" * bool(signed): some for (name, signed), some in changed}
        yield (
            f"{surrogate} at {site}",
            where(rows, strategy=_PLAIN_MODEL).accuracy.max(),
            strategies,
        )


def _preservation_chart(focus: Focus) -> Iterator[Chart]:
    sweep = focus.results.sweep
    names = sweep.strategy[sweep.strategy != _PLAIN_MODEL].unique()
    colours = dict(zip(names, PALETTE, strict=False))
    panels = {}
    for name, plain, strategies in _sweeps(focus):
        ends = dict.fromkeys([sweep.r.min(), sweep.r.max()], Rate.bare(plain))
        panels[name] = [Series("untransformed", INK, ends, dashed=True)]
        for label, rows in strategies.items():
            points = {row.r: Rate.bare(row.accuracy) for row in rows.itertuples()}
            colour, signed = colours[rows.strategy.iloc[0]], rows.signed.iloc[0]
            panels[name].append(Series(label, colour, points, dashed=signed))
    if panels:
        ticks = {r: f"{r:g}" for r in spaced(sweep.r[sweep.r % 1 == 0])}
        labels = ("Magnitude r", "Accuracy (%)")
        draw = partial(plots.curves, panels=panels, ticks=ticks, axis_labels=labels)
        caption = "The surrogate's accuracy under each strategy."
        yield Chart("sweep", caption, draw, footnote=_sweep_caption(focus, ""))


def _sweep_caption(focus: Focus, opening: str) -> str:
    images = counted(focus.results.sweep.n.max(), "image")
    caption = f"{opening} One draw on each of {images}. Signed factors come from −r to r."
    return focus.labelled(caption, selected=False)


def _families(focus: Focus) -> dict[str, list[_Family]]:
    recipes = {(s.surrogate, s.attack): s.recipe or "" for s in focus.manifest.sets}
    alike: dict[tuple[str, str, str], _Family] = {}
    for row in where(focus.means, kind="attack", eps=focus.eps).itertuples():
        recipe = recipes[row.surrogate, row.attack]
        for match in _NUMERIC_SETTING.finditer(recipe):
            rest = recipe[: match.start(2)] + recipe[match.end(2) :]
            alike.setdefault((match[1], row.surrogate, rest), {})[float(match[2])] = row
    families: dict[str, list[_Family]] = {}
    for (setting, *_), family in alike.items():
        if len(family) >= _FEWEST_VALUES:
            families.setdefault(setting, []).append(family)
    return families


def _published_points(focus: Focus, family: _Family) -> dict[float, Rate]:
    """The family's published means, from the first table that has several of them."""
    values = {(row.surrogate, row.attack): x for x, row in family.items()}
    means = where(focus.results.published, target="", eps=focus.eps, defence=focus.defence)
    for _, rows in means.groupby(["title", "table"], sort=False):
        papers = {(row.surrogate, row.attack): row.paper for row in rows.itertuples()}
        if len(points := {values[k]: Rate.bare(papers[k]) for k in papers.keys() & values}) > 1:
            return points
    return {}
