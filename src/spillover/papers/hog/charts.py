"""Charts of classifiers × configurations. Each is drawn only if the run varies what it needs."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import cycle

import numpy as np

from spillover.analysis.outcomes import Condition
from spillover.analysis.statistics import Rate
from spillover.papers.hog.grid import Configuration, Grid, spell
from spillover.report.figures import budget_axis, chart
from spillover.report.plotting.canvas import GREY, INK, PALETTE, Chart, heat_map
from spillover.report.plotting.series import Series, against_diagonal, curves, grouped_bars, radar
from spillover.study.store.manifest import CLEAN, NOISE
from spillover.support.wording import number
from spillover.threats.budgets import budget, stated

_ACCURACY = "Accuracy (%)"
_FEWEST_POINTS = 4
_MOST_PANELS = 9

# A chart's name, caption and drawing.
_Figures = Iterator[tuple[str, str, Callable[..., None]]]


def charts(grid: Grid) -> Iterator[Chart]:
    """At the smallest budget, unless a chart spans them all. Two stay open on a page."""
    eps = grid.budgets[0]
    for name, caption, draw in [
        *_beside_other_models(grid, eps),
        *_retention(grid),
        *_trajectories(grid, eps),
        *_attack_against_attack(grid),
        *_profiles(grid, eps),
        *_correlations(grid),
    ]:
        leads = name in ("models", "retention") and len(grid.configurations) > 1
        yield chart(grid.run, name, grid.caption(caption), draw)._replace(secondary=not leads)


def _beside_other_models(grid: Grid, eps: float) -> _Figures:
    models = {v.name: v.classifier for v in grid.members(grid.best)}
    models |= {name: f"{name}*" if _is_white_box(grid, name) else name for name in grid.others}
    places = {c: {at: (c, name) for at, name in enumerate(models)} for c in grid.conditions(eps)}
    series = _series(grid, {c.attack: cells for c, cells in places.items()})
    draw = partial(grouped_bars, groups=[*models.values()], series=series, axis_label=_ACCURACY)
    caption = f"Accuracy {grid.run.at(eps)}, with 95% intervals. * White-box."
    yield "models", f"{caption} {_at(grid, grid.best)}", draw


def _retention(grid: Grid) -> _Figures:
    if len(grid.configurations) < 2:
        return
    attack, heat = grid.run.rivals(grid.budgets[0])[0], {}
    for eps in grid.budgets:
        for configuration in grid.configurations:
            kept = {
                variant.classifier: grid.retention(attack._replace(eps=eps), variant.name)
                for variant in grid.members(configuration)
            }
            name = f"{grid.label(configuration)}, {stated(eps, grid.run.manifest.norm)}"
            heat[name] = [kept.get(classifier, np.nan) for classifier in grid.classifiers]
    draw = partial(
        heat_map,
        heat=np.array(list(heat.values())),
        texts=[[number(100 * value, ".0f") for value in line] for line in heat.values()],
        rows=list(heat),
        columns=grid.classifiers,
        axis_labels=(f"Retention under {attack.attack} (%)", ""),
    )
    yield "retention", f"The share of clean accuracy that {attack.attack} leaves. {grid.key}", draw


def _trajectories(grid: Grid, eps: float) -> _Figures:
    """Accuracy across the configurations, along each setting, and across the budgets."""
    at, bars = grid.run.at(eps), "Bars are 95% intervals."
    if len(grid.configurations) > 1:
        steps = {grid.label(each): (each, eps) for each in grid.configurations}
        caption = f"Accuracy in each configuration {at}. {bars} {grid.key}"
        yield "configurations", caption, partial(_across(grid, steps, ""), slanted=True)
    for position, (axis, line) in enumerate(grid.lines.items(), 1):
        steps = {spell(axis, value): (each, eps) for value, each in line.items()}
        others = f"The other settings are those of {grid.label(grid.baseline)}. {grid.key}"
        caption = f"Accuracy against {axis} {at}. {bars} {others}"
        yield f"pipeline-setting-{position}", caption, _across(grid, steps, axis)
    if len(grid.budgets) > 1:
        norm = grid.run.manifest.norm
        steps = {budget(e, norm).removesuffix("/255"): (grid.baseline, e) for e in grid.budgets}
        caption = f"Accuracy against the budget. {bars} {_at(grid, grid.baseline)}"
        yield "pipeline-budget", caption, _across(grid, steps, budget_axis(grid.run)[1])


def _attack_against_attack(grid: Grid) -> _Figures:
    """The study's first two attacks, on every pipeline at every budget."""
    attacks = grid.run.rivals(grid.budgets[0])[:2]
    pairs: dict[str, list[list[float]]] = {}
    for eps in grid.budgets:
        for name, classifier, _ in grid.variants.values():
            both = [grid.accuracy(attack._replace(eps=eps), name) for attack in attacks]
            if len(rates := [accuracy.rate for accuracy in both if accuracy]) == 2:
                pairs.setdefault(classifier, []).append(rates)
    if len(every := [pair for some in pairs.values() for pair in some]) < _FEWEST_POINTS:
        return
    first, second = (attack.attack for attack in attacks)
    draw = partial(
        against_diagonal,
        groups={name: (c, np.array(pairs[name])) for name, c in zip(pairs, cycle(PALETTE))},
        axis_labels=(f"Accuracy under {first} (%)", f"Accuracy under {second} (%)"),
    )
    caption = (
        f"Each pipeline at each budget. Above the diagonal, {first} does more damage than "
        f"{second}: {sum(x < y for x, y in every)} of {len(every)} points, all on the same images."
    )
    yield "attack-against-attack", caption, draw


def _profiles(grid: Grid, eps: float) -> _Figures:
    attacks = grid.run.rivals(eps)[:2]
    conditions = [attacks[0].clean, *attacks]
    models = {v.name: v.classifier for v in grid.members(grid.best)}
    models |= {name: name for name in grid.others if not _is_white_box(grid, name)}
    series = []
    for name, colour in zip(models, [*PALETTE, INK, GREY], strict=False):
        rates = [getattr(grid.accuracy(c, name), "rate", np.nan) for c in conditions]
        rates += [grid.retention(attack, name) for attack in attacks]
        series.append(Series(models[name], colour, dict(enumerate(map(Rate.bare, rates)))))
    spokes = [f"{c.attack} accuracy" for c in conditions]
    spokes += [f"{attack.attack} retention" for attack in attacks]
    if len(series) > 1:
        caption = f"Each model's profile (%) {grid.run.at(eps)}. {_at(grid, grid.best)}"
        yield "radar", caption, partial(radar, spokes=spokes, series=series)


def _correlations(grid: Grid) -> _Figures:
    matrix, points = grid.correlations([a.attack for a in grid.run.rivals(grid.budgets[0])[:2]])
    if points < _FEWEST_POINTS or not set(grid.axes) & set(matrix):
        return
    draw = partial(
        heat_map,
        heat=matrix.to_numpy(),
        texts=[[number(r, "z.2f") for r in line] for line in matrix.to_numpy()],
        rows=list(matrix),
        columns=list(matrix),
        axis_labels=("Pearson's r", ""),
        signed=True,
    )
    caption = (
        f"Correlations over {points} pairs of pipeline and budget. They describe this choice of "
        "configurations, and are not tests."
    )
    yield "correlations", caption, draw


def _across(
    grid: Grid, steps: Mapping[str, tuple[Configuration, float]], axis_label: str
) -> Callable[..., None]:
    """A panel for each classifier. A step is a tick, with its configuration and budget."""
    cells: dict[str, dict[str, dict[int, tuple[Condition, str]]]] = {}
    for at, (configuration, eps) in enumerate(steps.values()):
        for variant in grid.members(configuration):
            for condition in grid.conditions(eps):
                lines = cells.setdefault(variant.classifier, {})
                lines.setdefault(condition.attack, {})[at] = condition, variant.name
    panels = {name: _series(grid, cells[name]) for name in list(cells)[:_MOST_PANELS]}
    ticks: dict[float, str] = dict(enumerate(steps))
    return partial(curves, panels=panels, ticks=ticks, axis_labels=(axis_label, _ACCURACY))


def _series(grid: Grid, cells: Mapping[str, Mapping[int, tuple[Condition, str]]]) -> list[Series]:
    """`cells` holds, for each attack or control, the condition and the target at each place."""
    attacks = [name for name in cells if name not in (CLEAN, NOISE)]
    colours = {CLEAN: INK, NOISE: GREY} | dict(zip(attacks, PALETTE, strict=False))
    return [
        Series(name, colour, {at: r for at, c in cells[name].items() if (r := grid.accuracy(*c))})
        for name, colour in colours.items()
        if name in cells
    ]


def _is_white_box(grid: Grid, name: str) -> bool:
    return (grid.run.attack.surrogate, name) in grid.run.outcomes.white_box


def _at(grid: Grid, configuration: Configuration) -> str:
    return f"Pipelines are at {grid.label(configuration)}. {grid.key}" if grid.axes else ""
