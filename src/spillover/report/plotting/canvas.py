"""Kinds of chart, drawn with Matplotlib, which is imported only to render one."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from spillover.analysis.statistics import Array, Rate
from spillover.support.wording import percent, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ACCENT, GREY, INK = "#1f5fa8", "#9aa3ad", "#1d2329"
PALETTE = [ACCENT, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]  # Okabe and Ito's hues
WIDTH, LINE = 5.6, 0.17  # inches
_LABEL_CHARACTERS = 28
_STYLE = {
    "font.size": 10,
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ec",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "spillover",
    "pdf.fonttype": 42,
}
# Styles and warning filters are the whole process's, and two threads would restore each other's.
_drawing = threading.Lock()
_NO_DATES = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


class Chart(NamedTuple):
    name: str
    """Its file name, which holds no text of the user's."""
    caption: str
    draw: Callable[["Figure"], None]
    footnote: str = ""
    """What must stay with the picture when it is copied elsewhere."""
    secondary: bool = False
    """Whether a page may fold it away."""

    def figure(self) -> "Figure":
        with _styled():
            return self._drawn()

    def render(self, format: Literal["svg", "pdf", "png"]) -> bytes:
        buffer = io.BytesIO()
        with _styled():
            self._drawn().savefig(buffer, format=format, dpi=150, metadata=_NO_DATES[format])
        return buffer.getvalue()

    def _drawn(self) -> "Figure":
        from matplotlib.figure import Figure

        self.draw(figure := Figure(layout="constrained"))
        if self.footnote:
            figure.supxlabel(label(self.footnote, 80), fontsize=8)
        return figure


@contextmanager
def _styled() -> Iterator[None]:
    import matplotlib.style

    with _drawing, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Bar(NamedTuple):
    label: str
    rate: Rate | None = None
    """None makes the label a heading for the bars below."""
    colour: str = ACCENT


def bar_chart(figure: "Figure", rows: Sequence[Bar], axis_label: str) -> None:
    axes = row_axes(figure, [row.label for row in rows], axis_label)
    for position, (_, rate, colour) in enumerate(rows):
        if rate is None:
            axes.get_yticklabels()[position].set_fontweight("bold")
            continue
        axes.barh(position, 100 * rate.rate, height=0.62, color=colour)
        axes.plot([100 * rate.low, 100 * rate.high], [position] * 2, "|-", color=INK, lw=1, ms=5)
        # In a column at the side, where no bar can hide it.
        place = axes.get_yaxis_transform()
        axes.text(1.13, position, percent(rate.rate), transform=place, ha="right", va="center")
    axes.set_xlim(0, min(100, max(5, 1.03 * axes.dataLim.x1)))


def shifts(
    figure: "Figure", labels: Sequence[str], clean: Array, attacked: Array, axis_label: str
) -> None:
    axes = row_axes(figure, labels, axis_label, extra_height=0.3)
    positions = np.arange(len(labels))
    axes.hlines(positions, 100 * clean, 100 * attacked, color=GREY, zorder=2)
    for rates, name, fill, size in [
        (clean, "clean", "white", 7),
        (attacked, "attacked", ACCENT, 6),
    ]:
        axes.plot(100 * rates, positions, "o", color=ACCENT, mfc=fill, ms=size, label=name)
    axes.set_xlim(-3, 103)
    figure.legend(loc="outside upper right", ncols=2)


def heat_map(
    figure: "Figure",
    heat: Array,
    texts: Sequence[Sequence[str]],
    rows: Sequence[str],
    columns: Sequence[str],
    axis_labels: tuple[str, str],
    signed: bool = False,
) -> None:
    """`heat` runs from 0, or from −1 if `signed`, to 1. NaN leaves a cell white."""
    rows, columns = ([label(name, 40) for name in names] for names in (rows, columns))
    axes = figure.subplots()
    colours, lowest = ("RdBu", -1.1) if signed else ("Blues", 0)
    axes.pcolormesh(heat, cmap=colours, vmin=lowest, vmax=1.1, edgecolors="white", lw=0.5)
    for (row, column), value in np.ndenumerate(heat):
        if text := texts[row][column]:
            colour = "white" if abs(value) > 0.65 else INK
            at = (column + 0.5, row + 0.5)
            axes.text(*at, text, color=colour, size=9, ha="center", va="center", in_layout=False)
    widest_row, widest_column = (_widest(names) for names in (rows, columns))
    slant = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if widest_column > 0.4 else {}
    )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, **slant)  # type: ignore[arg-type]
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set(xlabel=label(axis_labels[0], 50), ylabel=axis_labels[1], ylim=(len(rows), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    cell_width = max(0.1 + _widest([text for line in texts for text in line]), 0.32)
    cell_width = max(cell_width, 0.25 * most_lines(columns))
    figure.set_size_inches(
        max(WIDTH, 0.6 + max(widest_row, 0.7 * widest_column) + cell_width * len(columns)),
        1 + 0.7 * widest_column + (0.14 + LINE * most_lines(rows)) * len(rows),
    )


def pictures(figure: "Figure", lines: Sequence[Mapping[str, Array]]) -> None:
    across = len(lines[0])
    width = max(WIDTH, 1.3 * across)
    figure.set_size_inches(width, (0.3 + width / across) * len(lines))
    for row, line in zip(figure.subplots(len(lines), across, squeeze=False), lines, strict=True):
        for axes, (caption, pixels) in zip(row, line.items(), strict=True):
            axes.imshow(pixels, interpolation="nearest")
            axes.set_title(label(caption, int(14 * width / across)), fontsize=9)
            axes.set_axis_off()


def row_axes(
    figure: "Figure",
    labels: Sequence[str],
    axis_label: str,
    extra_height: float = 0,
    row_height: float = 0.28,
) -> "Axes":
    labels = [label(name) for name in labels]
    row_height = max(row_height, 0.02 + LINE * most_lines(labels))
    figure.set_size_inches(WIDTH, 0.8 + extra_height + row_height * len(labels))
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=axis_label, ylim=(len(labels) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return axes


def label(text: str, width: int = _LABEL_CHARACTERS) -> str:
    return "\n".join(wrapped(text, width))


def most_lines(labels: Sequence[str]) -> int:
    return max((text.count("\n") + 1 for text in labels), default=1)


def _widest(labels: Sequence[str]) -> float:
    """Roughly, in inches."""
    return 0.08 * max((len(line) for text in labels for line in text.splitlines()), default=0)
