"""The text of a label table, as people and spreadsheets save it, split into rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from spillover.data.files import has_image_suffix
from spillover.data.readers.columns import FILE, LABEL, TARGET, column_key, find_column
from spillover.support.errors import InputError

SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_CAFFE_LINE = re.compile(r"(.+?\.\w+)\s+(?:(\d+)\s+(\d+)|(\S+))")


class Row(NamedTuple):
    line: int
    file: str
    label: str
    target: str


class TableFormat(NamedTuple):
    """Where the rows begin, what separates their cells (" " in a Caffe list), and the header."""

    start: int
    separator: str
    header: list[str] | None


def looks_like_a_label_table(path: Path) -> bool:
    # Lenient, so that a table in another encoding is refused by `read_rows` and not overlooked.
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        return _find_layout(lines) is not None


def read_rows(path: Path) -> tuple[list[Row], list[str]]:
    """A table's rows, and the titles of its columns."""
    lines = _lines(path)
    layout = _find_layout(lines)
    if layout is None:
        raise InputError(
            f"{path} is not a label table: no line names both a column of files and one of labels. "
            "Start it with the line filename,label and give each image a line such as cat.png,3."
        )
    if layout.header is None:
        _check_preamble(path, lines, layout)
    titles = layout.header or ["filename", "label", "targeted_label"]
    places = [_place(path, titles, wanted, layout.start) for wanted in (FILE, LABEL, TARGET)]
    rows = []
    for line, cells in _records(path, lines, layout):
        is_comment = cells[0].startswith("# ") and not any(map(has_image_suffix, cells))
        if not any(cells) or is_comment or cells == layout.header:
            continue
        if any(cells[len(titles) :]):
            raise InputError(
                f"Line {line} of {path} has more cells than the columns {', '.join(titles)}. Name "
                f"every column in a header, and put quotes around text with {layout.separator!r}."
            )
        filled = dict(enumerate(cells))
        rows.append(Row(line, *(filled.get(place, "") for place in places)))
    if not rows:
        raise InputError(f"{path} lists no images. Add a line for each, such as cat.png,3.")
    return rows, titles


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    return [(number, line.strip()) for number, line in enumerate(_lines(path), 1) if line.strip()]


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f'Line {line} of {path} is not UTF-8 text. Save the table as "CSV UTF-8".'
        ) from None


def cells_of(line: str, separator: str) -> list[str]:
    if separator == " ":
        match = _CAFFE_LINE.fullmatch(line.strip())
        return [cell.strip('"') for cell in match.groups() if cell] if match else [line.strip()]
    start = line[: csv.field_size_limit()]
    cells = next(csv.reader([start], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells] or [""]


def _find_layout(lines: Iterable[str]) -> TableFormat | None:
    """The layout shown by the first line that is a header, or an image and its label."""
    for number, line in enumerate(islice(lines, _MOST_TITLE_LINES)):
        for separator in (*SEPARATORS, " "):
            cells = cells_of(line, separator)
            if len(cells) > 1 and has_image_suffix(cells[0]) and cells[1]:
                return TableFormat(number, separator, None)
            if find_column(cells, FILE) and find_column(cells, LABEL):
                return TableFormat(number + 1, separator, cells)
    return None


def _check_preamble(path: Path, lines: list[str], layout: TableFormat) -> None:
    """Without a header, make sure that what is skipped as a title is no row or unknown header."""
    for number, line in enumerate(lines[: layout.start], 1):
        if any(map(has_image_suffix, re.split(rf'[\s"{SEPARATORS}]', line))):
            raise InputError(
                f"Line {number} of {path} names an image but does not give its label as the next "
                "lines do. Complete that line or remove it."
            )
    above = [line for line in lines[: layout.start] if line.strip() and line[0] != "#"]
    titles = [cell for cell in cells_of(above[-1], layout.separator) if cell] if above else []
    if len(titles) > 1:
        raise InputError(
            f"The columns of {path} are {', '.join(titles)}, which does not say which holds the "
            "files and which the labels. Call those two filename and label."
        )


def _place(path: Path, titles: list[str], wanted: tuple[str, ...], line: int) -> int:
    """The position of a column, or -1 if there is none."""
    title = find_column(titles, wanted)
    if title is None:
        return -1
    if [column_key(other) for other in titles].count(column_key(title)) > 1:
        raise InputError(f"Line {line} of {path} has two columns called {title!r}. Rename one.")
    return titles.index(title)


def _records(path: Path, lines: list[str], layout: TableFormat) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and its cells."""
    body, line = lines[layout.start :], layout.start + 1
    if layout.separator == " ":
        yield from enumerate((cells_of(text, " ") for text in body), line)
        return
    # Strict, or a quote that is never closed would swallow the rest of the table.
    reader = csv.reader(
        (text.rstrip() + "\n" for text in body),
        delimiter=layout.separator,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells] or [""]
            line = layout.start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} of {path} cannot be split into cells ({error}). Check its quotes."
        ) from None
