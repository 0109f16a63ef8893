"""A table with a column of files and a column of 0 and 1 for each class, as Roboflow's."""

import re
from pathlib import Path

from spillover.data.imageset import ImageSet
from spillover.data.layouts.base import Layout, first_lines
from spillover.data.readers.columns import FILE, LABEL, find_column
from spillover.data.readers.rows import SEPARATORS, Row, cells_of, numbered_lines
from spillover.data.readers.tables import TABLE_SUFFIXES, read_listed
from spillover.support.errors import InputError


def _separator(file: Path) -> str | None:
    """What parts the cells, if the header and the first row are those of a one-hot table."""
    lines = first_lines(file, 2)
    for separator in SEPARATORS:
        (first, *names), (_, *marks) = (cells_of(line, separator) for line in lines)
        is_header = len(names) > 1 and find_column([first], FILE) and not find_column(names, LABEL)
        if is_header and _marked(marks, names):
            return separator
    return None


def _marked(marks: list[str], names: list[str]) -> list[str]:
    """The classes that have a 1, if all others have a 0."""
    if len(marks) != len(names) or not all(re.fullmatch(r"[01](\.0*)?", mark) for mark in marks):
        return []
    return [name for name, mark in zip(names, marks, strict=True) if mark[0] == "1"]


def _recognises(file: Path) -> bool:
    return file.suffix.lower() in TABLE_SUFFIXES and _separator(file) is not None


def _read(file: Path, label_base: int | None) -> ImageSet:
    separator = _separator(file) or ","
    lines = [(number, cells_of(line, separator)) for number, line in numbered_lines(file)]
    (_, (_, *names)), *body = (line for line in lines if any(line[1]))
    if len(set(names) - {""}) < len(names):
        raise InputError(f"The classes in line 1 of {file} repeat or are empty. Name each once.")
    rows = []
    for number, (image, *marks) in body:
        if len(marked := _marked(marks, names)) != 1:
            raise InputError(
                f"Line {number} of {file} does not have one 1 and otherwise 0. Each image needs "
                "exactly one class: multi-label data cannot be scored."
            )
        rows.append(Row(number, image, marked[0], ""))
    return read_listed(file, rows, label_base, names=names)


LAYOUT = Layout(_recognises, _read)
