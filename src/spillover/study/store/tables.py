"""From the ledger to the run's tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from spillover.data.scanned import ScannedImages
from spillover.study.store.finished import Finished
from spillover.study.store.folder import DISTANCES, DISTANCES_SCHEMA, PREDICTIONS_SCHEMA, RunFolder
from spillover.study.store.manifest import SetRecord
from spillover.support.storage import atomic

GALLERY_SIZE = 8
_GROUP_ROWS = 1 << 16


def complete_sets(sets: Iterable[SetRecord], finished: Finished) -> list[SetRecord]:
    """The sets with only their finished cells; a model that failed leaves others unfinished."""
    complete = []
    for record in sets:
        versions = finished.versions(record)
        cells = [
            c for c in record.cells if None not in finished.predictions(c, versions)[: c.images]
        ]
        complete.append(record.but(cells=cells))
    return complete


def write_tables(
    folder: RunFolder, planned: Sequence[SetRecord], images: ScannedImages, finished: Finished
) -> list[SetRecord]:
    """Write predictions and distances as they are read. Gives the sets with what crafting found."""
    clean = {(s.seed, c.defence, c.target) for s in planned if s.kind == "clean" for c in s.cells}
    paired = (
        s.but(cells=[c for c in s.cells if (s.seed, c.defence, c.target) in clean]) for s in planned
    )
    sets = [record for record in paired if record.cells]

    ids, labels, targets = (
        np.array(images.set.ids, object),
        images.set.labels,
        images.set.target_labels,
    )
    each_image = {
        "id": ids,
        "label": labels,
        "target_label": -np.ones_like(labels) if targets is None else targets,
    }
    with (
        _table(folder.predictions_file, PREDICTIONS_SCHEMA) as predictions,
        _table(folder.distances_file, DISTANCES_SCHEMA) as distances,
    ):
        for place, record in enumerate(sets):
            names = record.model_dump(include={"surrogate", "attack", "eps", "seed"})
            versions = finished.versions(record)
            for cell in record.cells:
                rows, values = _present(finished.predictions(cell, versions))
                columns = {name: column[rows] for name, column in each_image.items()}
                cell_names = names | {"defence": cell.defence, "target": cell.target}
                predictions.append(cell_names, columns | {"prediction": values})
            if record.kind != "clean":
                rows, made = _present(finished.made(record))
                measured: dict[str, Any] = {name: [row[name] for row in made] for name in DISTANCES}
                dead = [row.get("dead_gradient", False) for row in made]
                distances.append(names, measured | {"id": ids[rows], "dead_gradient": dead})
                passes = [row.get("passes", 0) for row in made]
                sets[place] = record.but(
                    gradient_passes=None if None in passes else max(passes),
                    clipped=sum(row.get("clipped", False) for row in made),
                    queries_used=float(np.mean([row.get("queries", 0) for row in made])),
                    acceleration=made[0].get("acceleration"),
                )
    return sets


def write_gallery(folder: RunFolder, images: ScannedImages) -> list[str]:
    shown = images.set.take(np.arange(min(GALLERY_SIZE, len(images))))
    for image_id, pixels in zip(shown.ids, shown.read(), strict=True):
        with atomic(folder.original(image_id)) as partial:
            Image.fromarray(pixels).save(partial, "PNG")
    return shown.ids


def _present(values: Sequence[Any]) -> tuple[list[int], list[Any]]:
    rows = [row for row, value in enumerate(values) if value is not None]
    return rows, [values[row] for row in rows]


class _Rows:
    """Gathers cells into large row groups, since each group is slow to write and to read."""

    def __init__(self, writer: pq.ParquetWriter) -> None:
        self._writer = writer
        self._waiting: list[tuple[Mapping[str, Any], Mapping[str, Any]]] = []
        self._count = 0

    def append(self, same: Mapping[str, Any], columns: Mapping[str, Any]) -> None:
        """`same` has the values that all these rows share."""
        if count := len(columns["id"]):
            self._waiting.append((same, columns))
            self._count += count
        if self._count >= _GROUP_ROWS:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        shared, varied = zip(*self._waiting, strict=True)
        owners = np.repeat(np.arange(len(varied)), [len(each["id"]) for each in varied])
        arrays = [
            pa.array([each[field.name] for each in shared], field.type).take(owners)
            if field.name in shared[0]
            else pa.array(np.concatenate([each[field.name] for each in varied]), field.type)
            for field in self._writer.schema
        ]
        self._writer.write_table(pa.Table.from_arrays(arrays, schema=self._writer.schema))
        self._waiting, self._count = [], 0


@contextmanager
def _table(file: Path, schema: pa.Schema) -> Iterator[_Rows]:
    with atomic(file) as partial, pq.ParquetWriter(partial, schema) as writer:
        yield (rows := _Rows(writer))
        rows.flush()
