"""Food-101: `meta/test.txt` and `train.txt` divide the class folders in `images/`."""

import re
from pathlib import Path

from spillover.data.imageset import ImageSet
from spillover.data.layouts.base import Layout, above, first_lines
from spillover.data.readers.rows import Row, numbered_lines
from spillover.data.readers.tables import read_listed


def _recognises(file: Path) -> bool:
    is_list = file.name in ("test.txt", "train.txt") and (above(file) / "images").is_dir()
    return is_list and bool(re.fullmatch(r"\w+/\d+", first_lines(file, 1)[0]))


def _read(file: Path, label_base: int | None) -> ImageSet:
    rows = [Row(number, line, line.partition("/")[0], "") for number, line in numbered_lines(file)]
    return read_listed(file, rows, label_base, root=above(file) / "images")


LAYOUT = Layout(_recognises, _read, "meta")
