"""The sweep of a surrogate's accuracy under each feature transformation."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from spillover.analysis.results import Results
from spillover.analysis.statistics import Rate
from spillover.report.document import Cell, Finding, Heading, Section, Table
from spillover.report.figures import spaced
from spillover.report.plotting.canvas import INK, PALETTE, Chart
from spillover.report.plotting.series import Series, curves
from spillover.report.run import ReportedRun, where
from spillover.support.wording import MISSING, counted, listed, percent

_PLAIN_MODEL = "none"
_TITLE = "Accuracy under feature transformation"


class ReportedSweep(ReportedRun):
    @staticmethod
    def suits(results: Results) -> bool:
        return bool(results.manifest.attached("sweeps")) and not results.outcomes.attacks

    @property
    def opening(self) -> Finding:
        names = listed(list(self.results.sweep.surrogate.unique()))
        return Finding(
            _TITLE, [f"This run measures the accuracy of {names}. No attack was scored."]
        )


def section(run: ReportedRun) -> Section:
    return Section(
        _TITLE,
        "A transformation is useful to an attack only while the surrogate still classifies well.",
        charts=[*_chart(run)],
        tables=tables(run),
    )


def tables(run: ReportedRun) -> list[Table]:
    found = []
    for name, plain, strategies in _sweeps(run):
        radii = sorted({r for rows in strategies.values() for r in rows.r})
        lines = [dict(zip(rows.r, rows.accuracy, strict=True)) for rows in strategies.values()]
        table = Table(
            title=f"Accuracy (%) of {name}, which is {percent(plain)} untransformed",
            caption=_sweep_caption(run, "The magnitude r runs across."),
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
        found.append(table)
    return found


def _sweeps(run: ReportedRun) -> Iterator[tuple[str, float, dict[str, pd.DataFrame]]]:
    """Each sweep's name, the plain model's accuracy, and the rows of each strategy."""
    for (surrogate, site), rows in run.results.sweep.groupby(["surrogate", "site"], sort=False):
        changed = rows[rows.strategy != _PLAIN_MODEL].groupby(["strategy", "signed"], sort=False)
        strategies = {
            f"{name}, signed" if signed else name: some for (name, signed), some in changed
        }
        yield (
            f"{surrogate} at {site}",
            where(rows, strategy=_PLAIN_MODEL).accuracy.max(),
            strategies,
        )


def _chart(run: ReportedRun) -> Iterator[Chart]:
    sweep = run.results.sweep
    names = sweep.strategy[sweep.strategy != _PLAIN_MODEL].unique()
    colours = dict(zip(names, PALETTE, strict=False))
    panels = {}
    for name, plain, strategies in _sweeps(run):
        ends = dict.fromkeys([sweep.r.min(), sweep.r.max()], Rate.bare(plain))
        panels[name] = [Series("untransformed", INK, ends, dashed=True)]
        for label, rows in strategies.items():
            points = {row.r: Rate.bare(row.accuracy) for row in rows.itertuples()}
            colour, signed = colours[rows.strategy.iloc[0]], rows.signed.iloc[0]
            panels[name].append(Series(label, colour, points, dashed=signed))
    if panels:
        ticks = {r: f"{r:g}" for r in spaced(sweep.r[sweep.r % 1 == 0])}
        labels = ("Magnitude r", "Accuracy (%)")
        draw = partial(curves, panels=panels, ticks=ticks, axis_labels=labels)
        caption = "The surrogate's accuracy under each strategy."
        yield Chart("sweep", caption, draw, footnote=_sweep_caption(run, ""))


def _sweep_caption(run: ReportedRun, opening: str) -> str:
    images = counted(run.results.sweep.n.max(), "image")
    caption = f"{opening} One draw on each of {images}. Signed factors come from −r to r."
    return run.labelled(caption, selected=False)
