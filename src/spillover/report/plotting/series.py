"""Kinds of chart that set several series side by side, with a legend."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from spillover.analysis.statistics import Array, Rate
from spillover.report.plotting.canvas import GREY, INK, LINE, WIDTH, label, most_lines, row_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MEAN_SUCCESS = "Mean black-box success (%)"


class Series(NamedTuple):
    label: str
    """Empty keeps it out of the legend, and faint."""
    colour: str
    points: Mapping[float, Rate]
    dashed: bool = False


def curves(
    figure: "Figure",
    panels: Mapping[str, Sequence[Series]],
    ticks: Mapping[float, str],
    axis_labels: tuple[str, str],
    scale: Literal["linear", "log"] = "linear",
    slanted: bool = False,
) -> None:
    """A panel for each title, all with the same axes and one legend."""
    across = min(len(panels), 3 if len(panels) > 4 and not slanted else 2)
    down = math.ceil(len(panels) / across)
    slant: dict[str, Any] = {"rotation": 50, "ha": "right", "rotation_mode": "anchor", "size": 8}
    legend: dict[str, Any] = {}
    for position, (title, series) in enumerate(panels.items()):
        first = figure.axes[0] if position else None
        axes = figure.add_subplot(down, across, position + 1, sharex=first, sharey=first)
        legend |= {line.label: _curve(axes, line) for line in series}
        axes.set_title(label(title, 64 // across), size=9)
        axes.set(xscale=scale, ylabel="" if position % across else axis_labels[1])
        if ticks:
            axes.set_xticks(list(ticks), list(ticks.values()), **slant if slanted else {})
        lowest = position + across >= len(panels)
        axes.tick_params(labelleft=not position % across, labelbottom=lowest)
        axes.minorticks_off()
        axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
        axes.grid(axis="y")
    axes.set_xlabel(axis_labels[0])
    axes.set_ylim(0, min(101, axes.get_ylim()[1]))
    height = (3 if down == 1 else 0.7 + 1.7 * down) + 0.5 * slanted
    figure.set_size_inches(WIDTH, height + _legend(figure, legend))


def frontier(figure: "Figure", front: Mapping[str, tuple[float, float]], **chart: Any) -> None:
    """`curves`, with a staircase through the named points, which are in order."""
    curves(figure, **chart)
    (axes,) = figure.axes
    left, right = axes.get_xlim()
    costs, rates = np.array(list(front.values())).T
    axes.step([*costs, right], 100 * np.append(rates, rates[-1]), where="post", color=INK, lw=0.8)
    for name, (cost, rate) in front.items():
        # Nothing lies above and to the left of a point on the front.
        place = {"xytext": (-5, 2), "textcoords": "offset points", "ha": "right", "va": "bottom"}
        axes.annotate(label(name, 16), (cost, 100 * rate), size=8, **place)  # type: ignore[arg-type]
    axes.set_xlim(left / (right / left) ** 0.15, right)


def grouped_bars(
    figure: "Figure", groups: Sequence[str], series: Sequence[Series], axis_label: str
) -> None:
    """The points' places count the groups from 0."""
    axes = row_axes(figure, groups, axis_label, row_height=0.12 * (len(series) + 1))
    height, legend = 1 / (len(series) + 1), {}
    for position, line in enumerate(series):
        places, rates, errors = _columns(line)
        legend[line.label] = axes.barh(
            places + (position + 1) * height - 0.5,
            rates,
            height,
            xerr=errors,
            color=line.colour,
            error_kw={"lw": 0.7},
        )
    axes.set_xlim(0, 100)
    figure.set_figheight(figure.get_figheight() + _legend(figure, legend))


def against_diagonal(
    figure: "Figure", groups: Mapping[str, tuple[str, Array]], axis_labels: tuple[str, str]
) -> None:
    """Each group has a colour and its pairs of rates."""
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color=GREY, lw=0.8)
    legend = {
        name: axes.plot(*100 * pairs.T, "o", ms=4.5, color=colour, alpha=0.8, clip_on=False)[0]
        for name, (colour, pairs) in groups.items()
    }
    limits = 0, min(100, 3 + 100 * max(pairs.max() for _, pairs in groups.values()))
    axes.set(xlim=limits, ylim=limits)
    axes.set(xlabel=label(axis_labels[0], 50), ylabel=label(axis_labels[1], 40))
    axes.grid()
    figure.set_size_inches(WIDTH, 3.8 + _legend(figure, legend))


def radar(figure: "Figure", spokes: Sequence[str], series: Sequence[Series]) -> None:
    """The points' places count the spokes from 0."""
    axes = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    turn, legend = 2 * np.pi / len(spokes), {}
    for line in series:
        places, rates, _ = _columns(line)
        closed = np.append(places, places[0]) * turn, np.append(rates, rates[0])
        (legend[line.label],) = axes.plot(*closed, "o-", color=line.colour, lw=1.3, ms=3)
    axes.set_xticks(np.arange(len(spokes)) * turn, [label(name, 11) for name in spokes], size=9)
    axes.tick_params(axis="x", pad=14)
    axes.tick_params(axis="y", labelsize=8)
    axes.set_ylim(0, max(100, axes.dataLim.y1))
    figure.set_size_inches(WIDTH, 3.8 + _legend(figure, legend))


def histograms(figure: "Figure", samples: Mapping[str, tuple[str, Array]], axis_label: str) -> None:
    """Each sample has a colour and its values."""
    axes = figure.subplots()
    edges = np.histogram_bin_edges(np.concatenate([values for _, values in samples.values()]), 40)
    legend = {
        name: axes.stairs(100 * np.histogram(values, edges)[0] / len(values), edges, color=colour)
        for name, (colour, values) in samples.items()
    }
    axes.set(xlabel=axis_label, ylabel="Images (%)")
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.locator_params(axis="x", nbins=5)
    figure.set_size_inches(WIDTH, 2.8 + _legend(figure, legend))


def _columns(series: Series) -> tuple[Array, Array, Array]:
    """Places, percentages, and the lengths of the error bars."""
    places = sorted(series.points)
    rate, low, high = 100 * np.array([series.points[x][:3] for x in places]).reshape(-1, 3).T
    return np.array(places), rate, np.array([rate - low, high - rate])


def _curve(axes: "Axes", series: Series) -> Any:
    style: dict[str, Any] = {"lw": 1.2, "ms": 4, "capsize": 2, "zorder": 3}
    if not series.label:
        style = {"lw": 0.6, "ms": 3, "alpha": 0.7}
    if series.dashed:
        style |= {"ls": "--", "mfc": "white"}
    return axes.errorbar(*_columns(series), marker="o", color=series.colour, **style)[0]


def _legend(figure: "Figure", handles: Mapping[str, Any]) -> float:
    """Draw the legend, and return its height in inches."""
    named = {label(name): handle for name, handle in handles.items() if name}
    longest = max(map(len, named), default=0)
    across = 2 if longest > 16 else 3 if longest > 9 else 4
    # Labels are set afterwards, since a legend drops those that begin with an underscore.
    blanks = ["-"] * len(named)
    key = figure.legend(named.values(), blanks, loc="outside upper center", ncols=across)
    for text, name in zip(key.get_texts(), named, strict=True):
        text.set_text(name)
    return (LINE * most_lines(list(named)) + 0.03) * math.ceil(len(named) / across)
