"""Images listed in a label table: `filename,label`, the NIPS 2017 layout, or a Caffe list."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from spillover.data.files import caseless, entries, has_image_suffix, ids_of
from spillover.data.imageset import ImageSet
from spillover.data.labels import Labelling, read_labels
from spillover.data.readers.columns import column_key
from spillover.data.readers.rows import Row, read_rows
from spillover.data.stores import FileStore
from spillover.support.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

# The layout of the NIPS 2017 competition, whose labels count from 1.
_NIPS_COLUMNS = {"imageid", "truelabel"}

_MAY_HOLD_LABELS = re.compile(
    r"label|annotation|truth|\.(csv|tsv|tab|txt|lst|xls[xmb]?|ods|numbers|jsonl?|xml|mat|npy|npz)$"
)
_PAPERWORK = re.compile(r"readme|licen[cs]e|copying|notice|credits|citation|requirements")


def read_table(table: Path, label_base: int | None) -> ImageSet:
    rows, titles = read_rows(table)
    is_nips = {column_key(title) for title in titles} >= _NIPS_COLUMNS
    return read_listed(table, rows, 1 if is_nips and label_base is None else label_base)


def read_listed(
    table: Path,
    rows: list[Row],
    label_base: int | None,
    *,
    names: list[str] | None = None,
    root: Path | None = None,
) -> ImageSet:
    """The images that `rows` name, in `root` or near the table. `names` orders the classes."""
    finder = _Finder(table, rows[0], root)
    lines: dict[Path, int] = {}
    for row in rows:
        path = finder.find(row)
        if lines.setdefault(path, row.line) != row.line:
            raise InputError(
                f"Lines {lines[path]} and {row.line} of {table} both name {row.file!r}. Keep one."
            )
    labelling = labels_of(table, rows, label_base, names)
    root = _root_of_ids(rows, list(lines), finder.root)
    ids = ids_of([Path(os.path.relpath(path, root)).as_posix() for path in lines])
    return ImageSet(str(table), ids, *labelling, FileStore.of(lines))


def labels_of(
    table: Path, rows: list[Row], label_base: int | None, names: list[str] | None = None
) -> Labelling:
    return read_labels(
        [row.label for row in rows],
        [row.target for row in rows] if any(row.target for row in rows) else None,
        where=lambda index: f"line {rows[index].line} of {table}",
        base=label_base,
        names=names,
    )


def _root_of_ids(rows: list[Row], paths: list[Path], root: Path) -> Path:
    """Ids are sent out, so files that are listed by absolute paths must not show those paths."""
    names = (os.path.relpath(path, root) for path in paths)
    if any(Path(row.file).is_absolute() for row in rows) and any(n[:2] == ".." for n in names):
        return Path(os.path.commonpath([path.parent for path in paths]))
    return root


def refuse_unread_labels(files: Iterable[Path]) -> None:
    """Stop if one of these files may hold the labels of images for which none were found."""
    for file in files:
        name = file.name.lower()
        is_other = has_image_suffix(name) or _PAPERWORK.match(name) or file.is_dir()
        if is_other or not _MAY_HOLD_LABELS.search(name):
            continue
        if file.suffix.lower() in TABLE_SUFFIXES:
            try:
                read_rows(file)
            except InputError as error:
                raise InputError(f"{error} If the images have no labels, move it away.") from None
        raise InputError(
            f"{file} may hold the images' labels, but it was not read. Give them as a UTF-8 table "
            "with the columns filename and label (for an array of images, as labels.npy). If the "
            "images have no labels, move it away."
        )


class _Finder:
    """Finds the files that a table names, even without their extension or in another case."""

    def __init__(self, table: Path, first: Row, root: Path | None) -> None:
        self.table = table
        self.listings: dict[Path, dict[str, list[Path]]] = {}
        roots = table.with_suffix(""), table.parent / "images", table.parent
        present = [root] if root else [folder for folder in roots if folder.is_dir()]
        self.root = next((folder for folder in present if self._matches(folder, first)), present[0])

    def find(self, row: Row) -> Path:
        place = f"Line {row.line} of {self.table}"
        if not row.file:
            raise InputError(f"{place} has no file name. Fill it in, or remove the line.")
        matches = self._matches(self.root, row)
        if not matches:
            raise InputError(
                f"{place} names {row.file!r}, which is not in {self.root}{os.sep}. Add the image, "
                "or correct or remove the line."
            )
        if len(matches) > 1:
            raise InputError(
                f"{place} names {row.file!r}, which could be {matches[0].name} or "
                f"{matches[1].name}. Write the file's full name."
            )
        return matches[0]

    def _matches(self, root: Path, row: Row) -> list[Path]:
        path = Path(os.path.normpath(root.absolute() / row.file.replace("\\", "/")))
        if path.is_file():
            return [path]
        near = self._listing(path.parent).get(caseless(path.name), [])
        return [file for file in near if file.stem == path.name] or near

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self.listings:
            listing = self.listings[folder] = defaultdict(list)
            for file in entries(folder) if folder.is_dir() else ():
                if has_image_suffix(file.name):
                    listing[caseless(file.name)].append(file)
                    listing[caseless(file.stem)].append(file)
        return self.listings[folder]
