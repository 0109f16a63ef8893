"""A run's predictions as cells × images matrices, so that pairing by image is indexing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from spillover.analysis.statistics import Array
from spillover.models.non_classes import ABSTAINED, NO_ANSWER
from spillover.study.store.folder import RunFolder
from spillover.study.store.manifest import CLEAN, NO_DEFENCE, NO_SURROGATE, NOISE, Manifest
from spillover.support.errors import InputError, describe

SET_KEY = ["surrogate", "attack", "eps", "seed"]
CELL_KEY = [*SET_KEY, "defence", "target"]
_NOT_SCORED = -4
_BATCH_ROWS = 1 << 16


class Condition(NamedTuple):
    """What the targets were shown, over all seeds."""

    surrogate: str
    attack: str
    eps: float
    defence: str

    @property
    def noise(self) -> "Condition":
        return Condition(NO_SURROGATE, NOISE, self.eps, self.defence)

    @property
    def clean(self) -> "Condition":
        return Condition(NO_SURROGATE, CLEAN, 0.0, self.defence)


class Outcomes:
    """Each matrix has a row for each of `cells`, and a column for each image."""

    def __init__(self, folder: RunFolder, manifest: Manifest) -> None:
        cells = _listed_cells(manifest)
        try:
            self.ids, self.labels, predicted, on_target = _read(folder, cells, manifest)
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InputError(
                f"{folder.predictions_file} cannot be read ({describe(error)}), so the run is "
                "not finished. Run its command again: it does only what is missing."
            ) from error
        present = predicted != _NOT_SCORED
        stored = present.any(axis=1)
        partners = _clean_partners(cells)
        usable = stored & (partners >= 0) & stored[partners]

        self.unusable_cells = int((~usable).sum())
        self.cells = cells[usable].reset_index(drop=True)
        self.clean_row = _clean_partners(self.cells)
        self.predicted: Array = predicted[usable]
        self.asked: Array = present[usable] & present[partners[usable]]
        self.right: Array = self.predicted == self.labels
        self.selected = manifest.study.get("select") == "all-correct"
        if self.selected:
            self.asked &= self.right[self._first_undefended_clean()].all(axis=0)
        self.unanswered: Array = self.asked & (self.predicted == NO_ANSWER)
        self.asked &= ~self.unanswered[self.clean_row]
        """Answered when clean, and shown to the model in this cell."""
        self.scored: Array = self.asked & ~self.unanswered
        """Answered in both: the images that every rate of a cell rests on."""
        self.right &= self.scored
        self.eligible: Array = self.right[self.clean_row] & self.scored
        """Right when clean: the images that a success rate is a share of."""
        wrong = ~self.right & (self.predicted != ABSTAINED)
        self.fooled: Array = self.scored & (on_target[usable] if manifest.targeted else wrong)

        self.rows: dict[Condition, dict[str, dict[int, int]]] = {}
        """The row of each cell, by condition, target and seed."""
        self.kinds: dict[Condition, str] = {}
        self.white_box: set[tuple[str, str]] = set()
        """Pairs of surrogate and target."""
        self.queries: dict[Condition, int] = {}
        """The query attacks' budgets."""
        self.through: dict[Condition, str] = {}
        """The defence that each adapted attack went through."""
        for row, cell in enumerate(self.cells.itertuples()):
            condition = Condition(cell.surrogate, cell.attack, cell.eps, cell.defence)
            self.rows.setdefault(condition, {}).setdefault(cell.target, {})[cell.seed] = row
            self.kinds[condition] = cell.kind
            if cell.queries:
                self.queries[condition] = cell.queries
            if pd.notna(cell.through):
                self.through[condition] = cell.through
            if cell.white_box:
                self.white_box.add((cell.surrogate, cell.target))

    @property
    def attacks(self) -> list[Condition]:
        """The conditions that are not controls."""
        return [condition for condition, kind in self.kinds.items() if kind == "attack"]

    def black_box_targets(self, condition: Condition) -> list[str]:
        return [
            t
            for t in self.rows.get(condition, {})
            if (condition.surrogate, t) not in self.white_box
        ]

    def successes(
        self, conditions: Sequence[Condition], targets: Iterable[str]
    ) -> tuple[Array, Array]:
        """Successes (conditions × targets × images) and trials (targets × images).

        Both are counts over seeds, and only of the cells and images that all conditions share.
        """
        shared = list(self._shared_rows(conditions, targets))
        hits = np.zeros((len(conditions), len(shared), len(self.ids)), dtype=np.int32)
        trials = np.zeros(hits.shape[1:], dtype=np.int32)
        for position, rows in enumerate(shared):
            eligible = self.eligible[rows].all(axis=0)
            hits[:, position] = (self.fooled[rows] & eligible).sum(axis=1, dtype=np.int32)
            trials[position] = eligible.sum(axis=0, dtype=np.int32)
        return hits, trials

    def _shared_rows(
        self, conditions: Sequence[Condition], targets: Iterable[str]
    ) -> Iterator[Array]:
        """For each target, the rows (conditions × seeds) of the seeds that all conditions have."""
        for target in targets:
            by_seed = [self.rows.get(condition, {}).get(target, {}) for condition in conditions]
            if seeds := [seed for seed in by_seed[0] if all(seed in rows for rows in by_seed)]:
                yield np.array([[rows[seed] for seed in seeds] for rows in by_seed])

    def _first_undefended_clean(self) -> Array:
        cells = self.cells
        clean = cells[(cells.kind == "clean") & (cells.defence == NO_DEFENCE)]
        return np.asarray(clean.drop_duplicates("target").index)


def _listed_cells(manifest: Manifest) -> pd.DataFrame:
    cells = [dict(record) | dict(cell) for record in manifest.sets for cell in record.cells]
    facts = ["white_box", "kind", "gradient_passes", "queries", "through"]
    frame = pd.DataFrame(cells, columns=[*CELL_KEY, *facts])
    passes = float if frame.gradient_passes.isna().any() else np.int64
    types = {"eps": float, "seed": np.int64, "white_box": bool, "gradient_passes": passes}
    return frame.astype(types).drop_duplicates(CELL_KEY, ignore_index=True)


def _clean_partners(cells: pd.DataFrame) -> Array:
    """For each cell, the row of the clean cell with its seed, defence and target, or -1."""
    partners = cells[CELL_KEY].assign(surrogate=NO_SURROGATE, attack=CLEAN, eps=0.0)
    return np.asarray(_keys(cells).get_indexer(_keys(partners)))


def _keys(frame: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(frame[CELL_KEY])


def _read(
    folder: RunFolder, cells: pd.DataFrame, manifest: Manifest
) -> tuple[pd.Index, Array, Array, Array]:
    """Ids, labels, predictions and targeted hits. Batches keep the long table out of memory."""
    with pq.ParquetFile(folder.predictions_file, pre_buffer=False) as file:
        seen: dict[str, None] = {}
        for frame in _frames(file, ["id"]):
            seen.update(dict.fromkeys(frame["id"].unique()))
        ids, keys = pd.Index(list(seen), dtype=object), _keys(cells)
        labels = np.zeros(len(ids), dtype=np.int32)
        smallest = np.min_scalar_type(_NOT_SCORED - len(manifest.classes))
        predicted = np.full((len(cells), len(ids)), _NOT_SCORED, dtype=smallest)
        on_target = np.zeros(predicted.shape, dtype=bool)
        for frame in _frames(file):
            rows = keys.get_indexer(_keys(frame))
            frame, rows = frame[rows >= 0], rows[rows >= 0]
            columns = ids.get_indexer(frame["id"])
            labels[columns] = frame["label"]
            predicted[rows, columns] = frame["prediction"]
            on_target[rows, columns] = frame["prediction"] == frame["target_label"]
    return ids, labels, predicted, on_target


def _frames(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
    """Batches end with their row group, and release 0.1.0 wrote one for each cell."""
    batches, rows = [], 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
        batches.append(batch)
        if (rows := rows + len(batch)) >= _BATCH_ROWS:
            yield pa.Table.from_batches(batches).to_pandas()
            batches, rows = [], 0
    if batches:
        yield pa.Table.from_batches(batches).to_pandas()
