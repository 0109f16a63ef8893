"""From the ledger to the run's tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from spillover.storage import atomic
from spillover.study.folder import DISTANCES, DISTANCES_SCHEMA, PREDICTIONS_SCHEMA, RunFolder
from spillover.study.holdings import Holdings
from spillover.study.images import Images
from spillover.study.manifest import Manifest, SetRecord

GALLERY_SIZE = 8


def complete_sets(sets: Iterable[SetRecord], holdings: Holdings) -> list[SetRecord]:
    """The sets with only their finished cells; a model that failed leaves others unfinished."""
    finished = []
    for record in sets:
        versions = holdings.versions(record)
        cells = [cell for cell in record.cells if None not in holdings.predictions(cell, versions)]
        finished.append(record.model_copy(update={"cells": cells}))
    return finished


def write_tables(folder: RunFolder, manifest: Manifest, images: Images, holdings: Holdings) -> None:
    """Write predictions and distances a cell at a time, and fill in what crafting found out."""
    clean = {
        (record.seed, cell.defence, cell.target)
        for record in manifest.sets
        if record.kind == "clean"
        for cell in record.cells
    }
    for record in manifest.sets:
        record.cells = [c for c in record.cells if (record.seed, c.defence, c.target) in clean]
    manifest.sets = [record for record in manifest.sets if record.cells]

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
        for record in manifest.sets:
            names = record.model_dump(include={"surrogate", "attack", "eps", "seed"})
            versions = holdings.versions(record)
            for cell in record.cells:
                rows, values = _present(holdings.predictions(cell, versions))
                columns = {name: column[rows] for name, column in each_image.items()}
                cell_names = names | {"defence": cell.defence, "target": cell.target}
                _append(predictions, cell_names, columns | {"prediction": values})
            if record.kind != "clean":
                rows, made = _present(holdings.made(record))
                measured: dict[str, Any] = {name: [row[name] for row in made] for name in DISTANCES}
                dead = [row.get("dead_gradient", False) for row in made]
                _append(distances, names, measured | {"id": ids[rows], "dead_gradient": dead})
                record.gradient_passes = made[0].get("passes", 0)
                record.acceleration = made[0].get("acceleration")


def write_gallery(folder: RunFolder, images: Images) -> list[str]:
    shown = images.set.take(np.arange(min(GALLERY_SIZE, len(images))))
    for image_id, pixels in zip(shown.ids, shown.read(), strict=True):
        with atomic(folder.original(image_id)) as partial:
            Image.fromarray(pixels).save(partial, "PNG")
    return shown.ids


def _present(values: Sequence[Any]) -> tuple[list[int], list[Any]]:
    rows = [row for row, value in enumerate(values) if value is not None]
    return rows, [values[row] for row in rows]


@contextmanager
def _table(file: Path, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    with atomic(file) as partial, pq.ParquetWriter(partial, schema) as writer:
        yield writer


def _append(writer: pq.ParquetWriter, same: Mapping[str, Any], columns: Mapping[str, Any]) -> None:
    repeated = {name: [value] * len(columns["id"]) for name, value in same.items()}
    writer.write_table(pa.Table.from_pydict(repeated | dict(columns), writer.schema))
