"""The report's charts. Each function yields none if the run has nothing for it to show."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from spillover.report import drawing, plots
from spillover.report.drawing import ACCENT, GREY, INK, PALETTE, Bar, Chart
from spillover.report.focus import Focus, where
from spillover.report.gallery import side_by_side
from spillover.report.layout import Example, Table
from spillover.report.plots import MEAN_SUCCESS, Series
from spillover.report.statistics import Rate
from spillover.report.wording import NORMS, budget, counted
from spillover.study.manifest import NOISE

_MOST_CLASSES_CONFUSED = 20
_MOST_TICKS = 8
_FEW_TARGETS = 8
_MOST_ATTACKS_PICTURED = 8
_TIES_WIDTH = 0.06


def transfer_map(focus: Focus, table: Table) -> Iterator[Chart]:
    """The transfer table as a picture, for slides and papers."""
    lines = [
        (" / ".join(filter(None, [row.group, row.name])), cells)
        for row, cells in zip(table.rows, table.cells, strict=True)
        if any(cell.heat is not None for cell in cells)
    ]
    if lines:
        draw = partial(
            drawing.heat_map,
            heat=np.array([[cell.heat for cell in cells] for _, cells in lines], dtype=float),
            texts=[[cell.text for cell in cells] for _, cells in lines],
            rows=[name for name, _ in lines],
            columns=[column.name for column in table.columns],
            axis_labels=(f"{table.title}; * white-box", ""),
        )
        yield chart(focus, "transfer", table.title, draw)


def success_by_target(focus: Focus) -> Iterator[Chart]:
    """An overview, where there are more targets than a table shows at a glance."""
    if focus.strongest is not None and len(focus.targets) > _FEW_TARGETS:
        bars = [Bar(row.target, rate_of(row)) for row in focus.targets.itertuples()]
        attack = f"{focus.attack.attack} {focus.at(focus.eps, focus.defence)}"
        caption = f"Each black-box target under the strongest attack, {attack}, with 95% intervals."
        draw = partial(drawing.bars, rows=bars, axis_label="Success (%)")
        yield chart(focus, "targets", caption, draw)


def attacks_and_controls(focus: Focus) -> Iterator[Chart]:
    means = where(focus.means, eps=focus.eps)
    bars = []
    for surrogate, rows in means.groupby("surrogate", sort=False):
        if means.surrogate.nunique() > 1:
            bars.append(Bar(surrogate))
        for row in rows.itertuples():
            bars.append(Bar(row.attack, rate_of(row), ACCENT if row.kind == "attack" else GREY))
    if bars:
        caption = (
            f"Attacks (blue) and controls (grey) {focus.at(focus.eps, focus.defence)}, with 95% "
            "intervals."
        )
        draw = partial(drawing.bars, rows=bars, axis_label=MEAN_SUCCESS)
        yield chart(focus, "attacks", caption, draw)


def success_by_budget(focus: Focus) -> Iterator[Chart]:
    if focus.strongest is None or focus.means.eps.nunique() < 2:
        return
    series = _attack_series(focus, where(focus.means, kind="attack"), "eps")
    noise = where(focus.means, attack=NOISE, surrogate=focus.attack.surrogate)
    if len(noise):
        series.append(Series(NOISE, INK, {row.eps: rate_of(row) for row in noise.itertuples()}))
    ticks, label = budget_axis(focus)
    draw = partial(
        plots.curves, panels={"": series}, ticks=ticks, axis_labels=(label, MEAN_SUCCESS)
    )
    yield chart(focus, "budget", f"Success against the budget. {_key(series)}", draw)


def success_by_cost(focus: Focus) -> Iterator[Chart]:
    """For one surrogate, since passes through different networks cost different amounts."""
    if focus.strongest is None:
        return
    attacks = where(focus.means, kind="attack", eps=focus.eps, surrogate=focus.attack.surrogate)
    attacks = attacks[attacks.gradient_passes > 0].sort_values("gradient_passes", kind="stable")
    if attacks.gradient_passes.nunique() < 2:
        return
    ties = attacks.groupby("gradient_passes").success_rate
    # The best of equal costs stays in place, and the others step aside to show their intervals.
    aside = (ties.rank("first", ascending=False) - 1) / ties.transform("size").clip(lower=6)
    width = np.ptp(np.log(attacks.gradient_passes)) * _TIES_WIDTH
    placed = attacks.assign(cost=attacks.gradient_passes * np.exp(aside * width))
    series = _attack_series(focus, placed, "cost")
    front = placed[placed.pareto].drop_duplicates("gradient_passes")
    draw = partial(
        plots.frontier,
        front={row.attack: (row.cost, row.success_rate) for row in front.itertuples()},
        panels={"": series},
        ticks={passes: f"{passes:,}" for passes in spaced(attacks.gradient_passes, log=True)},
        axis_labels=("Gradient passes for each image (log scale)", MEAN_SUCCESS),
        scale="log",
    )
    caption = (
        f"Success against cost on {focus.attack.surrogate} {focus.at(focus.eps, focus.defence)}. "
        "The line is the Pareto front: the best rate measured for each cost or less. Equal costs "
        f"are set slightly apart. {_key(series)}"
    )
    yield chart(focus, "cost", caption, draw)


def defence_shifts(focus: Focus) -> Iterator[Chart]:
    ranked = where(focus.results.defence_means, eps=focus.eps)
    if len(ranked):
        draw = partial(
            drawing.shifts,
            labels=list(ranked.defence),
            clean=ranked.clean_accuracy.to_numpy(),
            attacked=ranked.adversarial_accuracy.to_numpy(),
            axis_label="Accuracy over all images (%)",
        )
        targets = counted(ranked.targets.max(), "black-box target")
        caption = f"Clean and worst-case accuracy {focus.at(focus.eps)}, over {targets}."
        yield chart(focus, "defences", caption, draw)


def class_shifts(focus: Focus, damage: pd.DataFrame) -> Iterator[Chart]:
    draw = partial(
        drawing.shifts,
        labels=[f"{name} (n = {n:,})" for name, n in zip(damage["class"], damage.n, strict=True)],
        clean=damage.clean_recall.to_numpy(),
        attacked=damage.recall.to_numpy(),
        axis_label="Recall (%)",
    )
    yield chart(focus, "classes", "Each class's recall, the worst hit first.", draw)


def confusion_map(focus: Focus, counts: pd.DataFrame) -> Iterator[Chart]:
    if max(counts.shape) <= _MOST_CLASSES_CONFUSED + 2:  # Abstentions and other classes add two.
        draw = partial(
            drawing.heat_map,
            heat=counts.div(counts.sum(axis=1), axis=0).to_numpy(),
            texts=[[f"{count or ''}" for count in line] for line in counts.to_numpy()],
            rows=list(counts.index),
            columns=list(counts.columns),
            axis_labels=("Prediction under attack", "True class"),
        )
        yield chart(focus, "confusion", "Where the images went: counts over all seeds.", draw)


def gallery(focus: Focus, examples: list[Example]) -> Iterator[Chart]:
    if examples:
        draw = partial(drawing.pictures, lines=[example.pictures for example in examples])
        yield chart(focus, "gallery", "Clean and attacked images.", draw)


def each_attacks_images(focus: Focus) -> Iterator[Chart]:
    attacks = focus.rivals(focus.eps)[:_MOST_ATTACKS_PICTURED]
    if len(attacks) > 1 and (lines := side_by_side(focus, attacks)):
        caption = f"Each attack's images, from {focus.attack.surrogate} {focus.at(focus.eps)}."
        yield Chart("examples", caption, partial(drawing.pictures, lines=lines))


def similarity(focus: Focus) -> Iterator[Chart]:
    """At the largest budget, where the images change most."""
    eps, images = max(focus.budgets), focus.results.image_distances
    attacks = focus.rivals(eps) if focus.strongest is not None else []
    samples = {}
    for attack, colour in zip(attacks, PALETTE, strict=False):
        cosine = where(images, surrogate=attack.surrogate, attack=attack.attack, eps=eps).cosine
        if len(values := cosine.dropna().to_numpy(float)):
            samples[f"{attack.attack} (mean {values.mean():.4f})"] = colour, values
    if samples:
        draw = partial(plots.histograms, samples=samples, axis_label="Cosine similarity")
        caption = f"Each attacked image's similarity to its original {focus.at(eps)}."
        yield chart(focus, "cosine", caption, draw)._replace(secondary=True)


def chart(focus: Focus, name: str, caption: str, draw: Callable[..., None]) -> Chart:
    return Chart(name, caption, draw, footnote=focus.labelled(""))


def budget_axis(focus: Focus) -> tuple[dict[float, str], str]:
    """Its ticks and its label."""
    norm = focus.manifest.norm
    ticks = {eps: budget(eps, norm).removesuffix("/255") for eps in spaced(focus.budgets)}
    return ticks, f"Budget ε ({NORMS[norm]}{', in 255ths' if norm == 'linf' else ''})"


def rate_of(row: Any) -> Rate:
    return Rate(row.success_rate, row.success_low, row.success_high, row.n_correct)


def _attack_series(focus: Focus, attacks: pd.DataFrame, x: str) -> list[Series]:
    """Only the strongest few get a name, and a colour that is the same in every chart."""
    names = ["surrogate", "attack"]
    rates = where(focus.means, kind="attack").groupby(names, sort=False).success_rate.max()
    colours = dict(zip(rates.nlargest(len(PALETTE)).index, PALETTE, strict=False))
    series = []
    for (surrogate, attack), rows in attacks.groupby(names, sort=False):
        points = {getattr(row, x): rate_of(row) for row in rows.itertuples()}
        label = attack if attacks.surrogate.nunique() == 1 else f"{surrogate} / {attack}"
        colour = colours.get((surrogate, attack))
        series.append(Series(label, colour, points) if colour else Series("", GREY, points))
    return series


def _key(series: list[Series]) -> str:
    unnamed = "" if all(line.label for line in series) else " The other attacks are grey."
    return f"Bars are 95% intervals.{unnamed}"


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
