"""Parquet shards in the Hugging Face layout: a column of encoded images and one of labels."""

import json
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from spillover.data.decoding.pixels import FILES_TRIED, decode_all, white_of
from spillover.data.files import ids_of
from spillover.data.imageset import ImageSet
from spillover.data.labels import read_labels
from spillover.data.readers.columns import LABEL, TARGET, find_column
from spillover.data.stores import Decoded
from spillover.support.errors import InputError, describe

# A row group can only be read from its start. To skip more rows than this, it is unpacked instead.
_MOST_ROWS_SKIPPED = 1000
_MOST_ROWS = 10_000_000


class RowGroup(NamedTuple):
    path: Path
    column: str
    number: int
    first_row: int


@dataclass(frozen=True, eq=False)
class ParquetStore:
    """Image i is row `rows[i]` of the row group `groups[i]`."""

    groups: list[RowGroup]
    rows: NDArray[np.int64]
    white: int | None
    """As in `FileStore`."""

    def take(self, indices: NDArray[np.int64]) -> "ParquetStore":
        groups = [self.groups[index] for index in indices]
        return ParquetStore(groups, self.rows[indices], self.white)

    def decoded(self) -> Decoded:
        places = sorted(zip(self.groups, self.rows.tolist(), range(len(self.rows)), strict=True))
        for path, in_shard in groupby(places, key=lambda place: place[0].path):
            with _opened(path) as shard:
                for group, in_group in groupby(in_shard, key=lambda place: place[0]):
                    _, rows, positions = zip(*in_group, strict=True)
                    files = _named(_files(shard, group, rows), group, rows)
                    yield from zip(positions, decode_all(files, self.white), strict=True)


def _named(
    files: Iterable[Any], group: RowGroup, rows: Iterable[int]
) -> Iterator[tuple[bytes, str]]:
    for row, file in zip(rows, files, strict=True):
        name = f"The image in row {group.first_row + row} of {group.path}"
        if not file:
            raise InputError(f"{name} is empty. Save the shard with its images.")
        yield file, name


def read_parquet(paths: Sequence[Path], label_base: int | None) -> ImageSet:
    """Read the shards' labels now, and leave their images where they are."""
    ids: list[str] = []
    groups: list[RowGroup] = []
    rows: list[int] = []
    labels: list[object] = []
    targets: list[object] = []
    class_names = set()
    for path, stem in zip(paths, ids_of([path.stem for path in paths]), strict=True):
        with _opened(path) as shard:
            image, label, target = _columns(shard.schema_arrow, path)
            class_names.add(_features(shard.schema_arrow).get(label))
            table, sizes = _read_whole(shard, [label, target] if target else [label])
            labels += table[label].to_pylist()
            targets += table[target].to_pylist() if target else [None] * len(table)
            ids += (f"{stem}-{row:06d}" for row in range(len(table)))
            first_row = 0
            for number, count in enumerate(sizes):
                groups += [RowGroup(path.absolute(), image, number, first_row)] * count
                rows += range(count)
                first_row += count

    source = str(paths[0] if len(paths) == 1 else paths[0].parent)
    if not ids:
        raise InputError(f"{source} has no rows. Give parquet files that hold images.")
    if len(class_names) > 1:
        raise InputError(
            f"The shards in {source} list different classes. Give each data set its own folder."
        )
    labelling = read_labels(
        labels,
        targets if any(target is not None for target in targets) else None,
        where=lambda index: f"row {groups[index].first_row + rows[index]} of {groups[index].path}",
        base=label_base,
        names=class_names.pop(),
    )
    # Only the start of a row group is quick to read.
    with _opened(groups[0].path) as shard:
        white = white_of(list(islice(_all_files(shard, groups[0]), FILES_TRIED)))
    return ImageSet(source, ids, *labelling, ParquetStore(groups, np.array(rows, np.int64), white))


def _read_whole(shard: Any, columns: list[str]) -> tuple[Any, list[int]]:
    """Some columns, and the number of rows in each group."""
    sizes = [shard.metadata.row_group(number).num_rows for number in range(shard.num_row_groups)]
    if not all(0 <= size <= _MOST_ROWS for size in (*sizes, sum(sizes))):
        raise ValueError(f"it claims {sum(sizes):,} rows, and the limit is {_MOST_ROWS:,}")
    table = shard.read(columns, use_threads=False)
    if sum(sizes) != len(table):
        raise ValueError(f"it claims {sum(sizes):,} rows, but has {len(table):,} labels")
    return table, sizes


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        # With these settings, a column is read a page at a time and not a row group at a time.
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as shard:
            yield shard
    except InputError:
        raise
    except Exception as error:  # Damaged pages and metadata raise many types.
        raise InputError(
            f"{path} cannot be read as parquet ({describe(error)}). Copy or download it again."
        ) from error


def _features(schema: Any) -> dict[str, tuple[str, ...]]:
    """The class names of each column for which Hugging Face's metadata lists them."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: tuple(map(str, feature["names"]))
        for column, feature in (metadata.get("info", {}).get("features") or {}).items()
        if column in schema.names and isinstance(feature, dict) and feature.get("names")
    }


def _columns(schema: Any, path: Path) -> tuple[str, str, str | None]:
    """The columns of images, of labels and, if there is one, of target labels."""
    images = [field.name for field in schema if _holds_files(field.type)]
    image = images[0] if len(images) == 1 else find_column(images, ("image", "img"))
    named = list(_features(schema))
    label = find_column(schema.names, LABEL) or (named[0] if len(named) == 1 else None)
    if image is None or label is None or pa.types.is_nested(schema.field(label).type):
        raise InputError(
            f"{path} has the columns {', '.join(schema.names)}. It needs one called image, with "
            "the bytes of a PNG or JPEG file in each row, and one called label, with one class."
        )
    return image, label, find_column([name for name in schema.names if name != label], TARGET)


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _files(shard: Any, group: RowGroup, rows: Sequence[int]) -> Iterator[bytes]:
    """The encoded images in some ascending rows of a group."""
    if rows[-1] + 1 - len(set(rows)) > _MOST_ROWS_SKIPPED:
        status = group.path.stat()
        yield from map(_unpacked(group, (status.st_mtime_ns, status.st_size)).file, rows)
        return
    files, at, file = enumerate(_all_files(shard, group)), -1, b""
    for row in rows:
        while at < row:
            # A shard that has fewer rows than it claims gives empty images, which are refused.
            at, file = next(files, (row, b""))
        yield file


def _all_files(shard: Any, group: RowGroup) -> Iterator[bytes]:
    for batch in shard.iter_batches(32, [group.number], [group.column], use_threads=False):
        column = batch.column(0)
        files = column.field("bytes") if pa.types.is_struct(column.type) else column
        yield from (file or b"" for file in files.to_pylist())


class _Unpacked:
    """A row group's images in a temporary file, where any of them can be read at once."""

    def __init__(self, group: RowGroup) -> None:
        self.spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self.spool.close)
        self.lock = threading.Lock()
        with _opened(group.path) as shard:
            self.offsets = [0, *accumulate(map(self.spool.write, _all_files(shard, group)))]

    def file(self, row: int) -> bytes:
        with self.lock:
            self.spool.seek(self.offsets[row])
            return self.spool.read(self.offsets[row + 1] - self.offsets[row])


@lru_cache(maxsize=64)
def _unpacked(group: RowGroup, version: tuple[int, int]) -> _Unpacked:
    """Unpack once for each process; `version` tells a rewritten shard from the one before."""
    return _Unpacked(group)
