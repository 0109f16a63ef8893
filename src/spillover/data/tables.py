"""Images listed in a label table: `filename,label`, the NIPS 2017 layout, or a Caffe list."""

import os
from collections import defaultdict
from pathlib import Path

from spillover.data.columns import column_key
from spillover.data.files import caseless, entries, has_image_suffix, ids_of
from spillover.data.imageset import ImageSet
from spillover.data.labels import read_labels
from spillover.data.rows import Row, read_rows
from spillover.data.stores import FileStore
from spillover.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

# The layout of the NIPS 2017 competition, whose labels count from 1.
_NIPS_COLUMNS = {"imageid", "truelabel"}


def read_table(table: Path, label_base: int | None) -> ImageSet:
    rows, titles = read_rows(table)
    is_nips = {column_key(title) for title in titles} >= _NIPS_COLUMNS
    finder = _Finder(table)
    lines: dict[Path, int] = {}
    for row in rows:
        path = finder.find(row)
        if lines.setdefault(path, row.line) != row.line:
            raise InputError(
                f"Lines {lines[path]} and {row.line} of {table} both name {row.file}. Keep one."
            )
    labelling = read_labels(
        [row.label for row in rows],
        [row.target for row in rows] if any(row.target for row in rows) else None,
        where=lambda index: f"line {rows[index].line} of {table}",
        base=1 if is_nips and label_base is None else label_base,
    )
    ids = ids_of([finder.short_name(path) for path in lines])
    return ImageSet(str(table), ids, *labelling, FileStore([str(path) for path in lines]))


class _Finder:
    """Finds the files that a table names, even without their extension or in another case."""

    def __init__(self, table: Path) -> None:
        self.table = table
        roots = table.with_suffix(""), table.parent / "images", table.parent
        self.roots = [root for root in dict.fromkeys(roots) if root.is_dir()]
        self.listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, row: Row) -> Path:
        place = f"Line {row.line} of {self.table}"
        if not row.file:
            raise InputError(f"{place} has no file name. Fill it in, or remove the line.")
        for root in self.roots:
            path = Path(os.path.normpath(root / row.file.replace("\\", "/")))
            matches = [path] if path.is_file() else self._near(path)
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise InputError(
                    f"{place} names {row.file}, which could be {matches[0].name} or "
                    f"{matches[1].name}. Write the file's full name."
                )
        raise InputError(
            f"{place} names {row.file}, which is not in {' or '.join(map(str, self.roots))}. "
            "Add the image, or correct or remove the line."
        )

    def short_name(self, path: Path) -> str:
        """A path from the nearest root, or from the file system's if it is under none."""
        root = next((root for root in self.roots if path.is_relative_to(root)), path.anchor)
        return path.relative_to(root).as_posix()

    def _near(self, path: Path) -> list[Path]:
        folder = path.parent
        if folder not in self.listings:
            listing = self.listings[folder] = defaultdict(list)
            for file in entries(folder) if folder.is_dir() else ():
                if has_image_suffix(file.name):
                    listing[caseless(file.name)].append(file)
                    listing[caseless(file.stem)].append(file)
        matches = self.listings[folder].get(caseless(path.name), [])
        return [file for file in matches if file.stem == path.name] or matches
