"""A report's content, apart from the format that shows it. All text is raw: formats escape it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, Self

from spillover.analysis.statistics import Array
from spillover.report.plotting.canvas import Chart


class Cell(NamedTuple):
    value: str = ""
    details: tuple[str, ...] = ()
    """Lines in small print, such as the interval."""
    best: bool = False
    white_box: bool = False
    heat: float | None = None
    """From 0 to 1, where the cell is part of a heat map."""
    kin: bool = False
    """Whether the target's encoder is of the surrogate's family."""

    @property
    def mark(self) -> str:
        return "*" if self.white_box else "†" if self.kin else ""

    @property
    def text(self) -> str:
        return self.value + self.mark


class Heading(NamedTuple):
    name: str
    group: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    rows: Sequence[Heading]
    columns: Sequence[Heading]
    cells: Sequence[Sequence[Cell]]
    row_kind: Heading
    """What the rows' names and groups are, such as attacks and surrogates."""
    column_kind: Heading | None = None
    """The same for the columns, where the table may be turned on its side."""
    secondary: bool = False
    """Whether a page may fold it away."""

    @property
    def marks_kin(self) -> bool:
        return any(cell.kin for line in self.cells for cell in line)

    def upright(self, most_columns: int) -> Self:
        """The table on its side, if it has too many columns and would then have fewer."""
        if self.column_kind is None or len(self.columns) <= max(most_columns, len(self.rows)):
            return self
        title, columns = self.title, self.rows
        if len(groups := {row.group for row in self.rows if row.group}) == 1:
            title += f", {self.row_kind.group} {groups.pop()}"
            columns = [Heading(row.name) for row in self.rows]
        return replace(
            self,
            title=title,
            rows=self.columns,
            columns=columns,
            cells=list(zip(*self.cells, strict=True)),
            row_kind=self.column_kind,
            column_kind=self.row_kind,
        )

    def part(self, rows: slice = slice(None), columns: slice = slice(None)) -> Self:
        cells = [line[columns] for line in self.cells[rows]]
        return replace(self, rows=self.rows[rows], columns=self.columns[columns], cells=cells)

    def row_groups(self) -> Iterator[tuple[str, list[tuple[str, Sequence[Cell]]]]]:
        """Each group's name, with the name and cells of each of its rows."""
        lines = zip(self.rows, self.cells, strict=True)
        for group, members in groupby(lines, key=lambda line: line[0].group):
            yield group, [(heading.name, cells) for heading, cells in members]

    def column_groups(self) -> list[tuple[str, int]]:
        """Each group's name and number of columns, or nothing if no column has a group."""
        groups = [column.group for column in self.columns]
        return [(name, len(list(run))) for name, run in groupby(groups)] if any(groups) else []

    def column_texts(self, position: int) -> list[str]:
        cells = [line[position] for line in self.cells]
        return [text for cell in cells for text in (cell.text, *cell.details)]


class Example(NamedTuple):
    image_id: str
    pictures: dict[str, Array]
    """The clean image, the attacked one and their amplified difference, by caption."""
    texts: Sequence[tuple[str, str]] = ()
    """What language models were asked about it and replied, each under a heading."""


class Finding(NamedTuple):
    headline: str
    paragraphs: list[str]
    bullets: Sequence[str] = ()
    """A list that the last paragraph introduces."""


class Section(NamedTuple):
    title: str
    text: str = ""
    facts: Sequence[tuple[str, str]] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    examples: Sequence[Example] = ()
    stand_ins: Sequence[Chart] = ()
    """Charts of what the page shows as a table or as examples, for use outside it."""


def fitting(sizes: Sequence[int], room: int) -> list[slice]:
    """Split a sequence into runs whose sizes add up to at most `room`, or that hold one item."""
    starts, used = [0], 0
    for position, size in enumerate(sizes):
        if used and used + size > room:
            starts.append(position)
            used = 0
        used += size
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(sizes)], strict=True)]
