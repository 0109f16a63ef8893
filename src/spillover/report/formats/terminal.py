"""A run's results in the terminal. Wide tables are split and long names wrap: nothing is cut."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from spillover.analysis.results import Results
from spillover.report.cautions import warnings
from spillover.report.document import Cell, Table, fitting
from spillover.report.outline import leading_tables, opening
from spillover.report.run import ReportedRun
from spillover.support.wording import visible

_GAP = 2
_MOST_CELLS = 1000
_MOST_PANELS = 2
_ASCII = str.maketrans({"ε": "eps", "–": "-", "−": "-", "∞": "inf", "×": "x", "±": "+-"})


def print_results(results: Results, console: Console) -> None:
    """Print the tables, then the finding and the warnings, which thus stay on the screen."""
    run = ReportedRun.of(results)
    if run.doubt:
        console.print(_text(console, run.doubt, "bold"), soft_wrap=True)
    leading = leading_tables(run)
    too_many = sum(len(t.rows) * len(t.columns) for t in leading if t.secondary) > _MOST_CELLS
    shown = [table for table in leading if not (too_many and table.secondary)]
    for caption, tables in groupby(shown, attrgetter("caption")):
        console.line()
        for wide in tables:
            table = wide if _is_compact(console, wide) else wide.upright(most_columns=0)
            _print(console, _text(console, table.title, "bold"))
            for panel in _panels(console, table):
                _print(console, panel, "")
        _print(console, _text(console, caption, "dim"))
    if too_many:
        _print(console, "The other tables are in report.html.")
    headline, paragraphs, bullets = opening(run)
    console.line()
    _print(console, _text(console, headline, "bold"))
    for paragraph in paragraphs:
        _print(console, "", _text(console, paragraph))
    _print(console, *(_text(console, f"- {bullet}") for bullet in bullets))
    remarks = [Text("Note: ", "dim") + _text(console, note) for note in results.manifest.notes]
    remarks += [Text("Warning: ", "yellow") + _text(console, line) for line in warnings(run)]
    if remarks:
        _print(console, "", *remarks)


def _print(console: Console, *blocks: RenderableType) -> None:
    """Print each block without the spaces that padding and wrapping leave at the ends of lines."""
    for block in blocks:
        for segments in console.render_lines(block, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            console.print(line, soft_wrap=True)


def _is_compact(console: Console, table: Table) -> bool:
    return len(list(islice(_panels(console, table), _MOST_PANELS + 1))) <= _MOST_PANELS


def _panels(console: Console, table: Table) -> Iterator[RichTable]:
    def width(*texts: str) -> int:
        return max(cell_len(_text(console, text).plain) for text in texts)

    names = [text for row in table.rows for text in (row.group, _indented(*row))]
    stub = min(
        width(*names, _indented(*table.row_kind), table.row_kind.group), console.width * 2 // 3
    )
    room = console.width - stub
    widths = []
    for position, column in enumerate(table.columns):
        words = f"{column.group} {column.name}".split()
        widths.append(min(width(*table.column_texts(position), *words), room - _GAP))
    for columns in fitting([size + _GAP for size in widths], room):
        yield _panel(console, table.part(columns=columns), stub, widths[columns])


def _panel(console: Console, table: Table, stub: int, widths: list[int]) -> RichTable:
    panel = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    corner = [table.row_kind.group, table.row_kind.name]
    panel.add_column("\n  ".join(filter(None, corner)), width=stub, overflow="fold")
    for column, width in zip(table.columns, widths, strict=True):
        heading = [_text(console, text) for text in (column.group, column.name) if text]
        panel.add_column(Text("\n").join(heading), width=width, justify="right", overflow="fold")
    for group, rows in table.row_groups():
        if group:
            panel.add_row(_text(console, group, "bold"))
        for name, cells in rows:
            label = _text(console, _indented(name, group))
            panel.add_row(label, *[_cell(console, cell) for cell in cells])
    return panel


def _indented(name: str, group: str) -> str:
    return f"  {name}" if group else name


def _cell(console: Console, cell: Cell) -> Text:
    details = [_text(console, detail, "dim") for detail in cell.details]
    return Text("\n").join([_text(console, cell.text, "bold" if cell.best else ""), *details])


def _text(console: Console, text: str, style: str = "") -> Text:
    """`text` as it is, with no markup read into it, in what the console can encode."""
    text = visible(text)
    if console.options.ascii_only:
        text = text.translate(_ASCII).encode("ascii", "backslashreplace").decode()
    return Text(text, style)
