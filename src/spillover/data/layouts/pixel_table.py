"""A CSV file with a square grey image in each row, as MNIST is often passed around."""

import math
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from spillover.data.imageset import ImageSet
from spillover.data.layouts.base import Layout, first_lines
from spillover.data.readers.columns import LABEL, find_column
from spillover.support.errors import InputError, describe

_PIXEL = re.compile(r"pixel[ _]?\d+|\d+x\d+", re.IGNORECASE)
_FEWEST_PIXELS, _MOST_PIXELS = 8 * 8, 128 * 128


def _titles(file: Path) -> tuple[list[str], bool]:
    """The columns, and whether the file names them. If it does not, the label comes first."""
    cells = [cell.strip(' "') for cell in first_lines(file, 1)[0].split(",")]
    if all(cell.isdecimal() for cell in cells):
        return ["label", *(f"pixel{number}" for number in range(len(cells) - 1))], False
    return cells, True


def _recognises(file: Path) -> bool:
    if file.suffix.lower() != ".csv":
        return False
    count = sum(bool(_PIXEL.fullmatch(title)) for title in _titles(file)[0])
    return _FEWEST_PIXELS <= count <= _MOST_PIXELS and math.isqrt(count) ** 2 == count


def _read(file: Path, label_base: int | None) -> ImageSet:
    titles, has_header = _titles(file)
    columns, label = list(filter(_PIXEL.fullmatch, titles)), find_column(titles, LABEL)
    if label is None and len(columns) < len(titles):
        other = next(title for title in titles if not _PIXEL.fullmatch(title))
        raise InputError(f"{file} has no column called label. If {other!r} is that, rename it.")
    try:
        table = csv.read_csv(
            file,
            csv.ReadOptions(column_names=titles, skip_rows=has_header, block_size=1 << 24),
            convert_options=csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.float32()), null_values=[]
            ),
        )
        pixels = np.stack([table[column].to_numpy() for column in columns], axis=1)
        labels = None if label is None else table[label].to_pylist()
    except (pa.ArrowException, KeyError) as error:
        raise InputError(
            f"{file} cannot be read as a table of pixels ({describe(error)[:200]}). Give each row "
            f"its {len(columns)} numbers."
        ) from error
    if not has_header and not any(labels or ()):
        raise InputError(
            f"The first column of {file} is all 0, so it is not the labels. Add a header that "
            "calls the columns label, pixel0, pixel1 and so on."
        )
    with np.errstate(invalid="ignore"):
        levels = pixels.astype(np.int32)
    if pixels.max(initial=0) > 1 and np.array_equal(levels, pixels):
        pixels = levels
    side = math.isqrt(len(columns))
    return ImageSet.from_arrays(
        pixels.reshape(-1, side, side), labels, source=str(file), label_base=label_base
    )


LAYOUT = Layout(_recognises, _read, holds_pixels=True)
