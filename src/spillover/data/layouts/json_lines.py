"""A JSON object for each image, a line each, as in Hugging Face's `metadata.jsonl`."""

import json
from pathlib import Path
from typing import Any

from spillover.data.imageset import ImageSet
from spillover.data.layouts.base import Layout, first_lines
from spillover.data.readers.columns import FILE, LABEL, TARGET, find_column
from spillover.data.readers.rows import Row, numbered_lines
from spillover.data.readers.tables import read_listed
from spillover.support.errors import InputError


def _values(line: str) -> list[Any]:
    """The file, the label and the target label, each None if the line does not give it."""
    try:
        record = dict(json.loads(line))
        keys = [find_column(list(record), wanted) for wanted in (FILE, LABEL, TARGET)]
    except (ValueError, TypeError, AttributeError, RecursionError):
        return [None] * 3
    return [record.get(key) for key in keys]


def _recognises(file: Path) -> bool:
    return file.suffix.lower() == ".jsonl" and None not in _values(first_lines(file, 1)[0])[:2]


def _read(file: Path, label_base: int | None) -> ImageSet:
    rows = []
    for number, line in numbered_lines(file):
        values = _values(line)
        if None in values[:2] or any(isinstance(value, list | dict) for value in values):
            raise InputError(
                f"Line {number} of {file} does not give one file and one class. Write it as "
                '{"file_name": "1.jpg", "label": "cat"}.'
            )
        texts = ("" if v is None else str(int(v) if isinstance(v, bool) else v) for v in values)
        rows.append(Row(number, *texts))
    return read_listed(file, rows, label_base)


LAYOUT = Layout(_recognises, _read)
