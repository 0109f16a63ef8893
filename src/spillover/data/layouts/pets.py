"""Oxford-IIIT Pet: `annotations/test.txt` and `trainval.txt` list the files in `images/`."""

import re
from pathlib import Path

from spillover.data.imageset import ImageSet
from spillover.data.layouts.base import Layout, above, first_lines
from spillover.data.readers.rows import Row, numbered_lines
from spillover.data.readers.tables import read_listed
from spillover.support.errors import InputError

# The image, its class from 1, its species, and its breed within the species.
_LINE = re.compile(r"(?P<image>(?P<breed>\w+)_\d+) (?P<class>\d{1,3}) [12] \d+")


def _recognises(file: Path) -> bool:
    is_list = file.name in ("test.txt", "trainval.txt")
    return is_list and bool(_LINE.fullmatch(first_lines(file, 1)[0]))


def _read(file: Path, label_base: int | None) -> ImageSet:
    rows, numbers = [], {}
    for number, line in numbered_lines(file):
        if not (match := _LINE.fullmatch(line)):
            raise InputError(f"Line {number} of {file} is not like the first. Unpack it again.")
        rows.append(Row(number, match["image"], match["breed"], ""))
        numbers[match["breed"]] = int(match["class"])
    names = sorted(numbers, key=numbers.__getitem__)
    return read_listed(file, rows, label_base, names=names, root=above(file) / "images")


LAYOUT = Layout(_recognises, _read, "annotations")
