"""The units of work that a plan still needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.attacks.threats import THREATS
from spillover.batching import images_at_once
from spillover.storage import digest, key_of
from spillover.study.bench import Bench
from spillover.study.executors import Unit
from spillover.study.holdings import Holdings
from spillover.study.making import Crafting, MakeUnit, Noise, SavedImages, Shuffling
from spillover.study.manifest import CellRecord, SetRecord, SweepRecord
from spillover.study.plan import Plan
from spillover.study.scoring import ScoreUnit, Shard, Team
from spillover.study.sweeping import SweepUnit

Rows = NDArray[np.int64]

_SHARD_PIXELS = {"cpu": 3_200_000, "gpu": 12_800_000}
_LARGEST_SHARD = {"cpu": 256, "gpu": 2048}


@dataclass
class Work:
    """Units, built only as they are run, so that a long plan holds no pixels."""

    weight: float = 0
    _builders: list[Callable[[], Unit]] = field(default_factory=list)

    def add(self, weight: float, build: Callable[[], Unit]) -> None:
        self.weight += weight
        self._builders.append(build)

    def __iter__(self) -> Iterator[Unit]:
        return (build() for build in self._builders)


class Pending:
    def __init__(self, plan: Plan, bench: Bench, holdings: Holdings) -> None:
        self._plan, self._bench, self._holdings = plan, bench, holdings
        self._setup, self._models, self._pool = plan.setup, plan.models, plan.pool
        self._study, self._images = plan.setup.study, plan.setup.images.set
        self._versions: dict[str, list[str | None]] = {}
        """By set, read once for all targets, since sets are finished before they are scored."""
        self._last_shard: tuple[Any, Shard] | None = None

    def making(self, *kinds: str) -> Work:
        """The units that make the missing, outdated or damaged images of these kinds of set."""
        work = Work()
        for record in (record for record in self._plan.sets if record.kind in kinds):
            inputs = self._inputs(record)
            if None in inputs:
                continue
            files = self._bench.folder.images(record, self._images.ids)
            intact = [
                row is not None and row["input"] == given and _holds(file, row["png"])
                for row, given, file in zip(self._holdings.made(record), inputs, files, strict=True)
            ]
            recipe = self._plan.recipes.get(record.key)
            cost = recipe.cost if recipe else 0.1
            for rows in self._shards(intact):
                weight, some = cost * len(rows), [inputs[row] for row in rows]
                work.add(weight, partial(self._make_unit, record, rows, some, weight))
        return work

    def _inputs(self, record: SetRecord) -> list[Any]:
        """For each image, what else its changed version depends on."""
        images = self._images
        if record.kind == "attack":
            labels = images.labels if images.target_labels is None else images.target_labels
            return list(self._models[record.surrogate].outputs[labels].tolist())
        if record.kind == "shuffled":
            versions = self._holdings.versions(self._plan.origins[record.key])
            return [
                None if versions[donor] is None else [int(donor), versions[donor]]
                for donor in self._donors(record.seed)
            ]
        return [0] * len(images)

    def _donors(self, seed: int) -> Rows:
        """A ring of the images in random order, in which each takes from the one before it."""
        ring = np.argsort([key_of(seed, image_id) for image_id in self._images.ids])
        donors = np.empty_like(ring)
        donors[ring] = np.roll(ring, 1)
        return donors

    def _make_unit(self, record: SetRecord, rows: Rows, inputs: list[Any], weight: float) -> Unit:
        threat = THREATS[self._study.norm](record.eps)
        maker: Crafting | Noise | Shuffling = Noise(threat)
        if recipe := self._plan.recipes.get(record.key):
            pool = self._pool.set if self._pool and recipe.needs_pool else None
            model = self._models[record.surrogate]
            maker = Crafting(model, recipe, threat, self._study.targeted, pool)
        elif origin := self._plan.origins.get(record.key):
            donors, versions = zip(*inputs, strict=True)
            maker = Shuffling(self._images.take(donors), self._saved(origin, donors, versions))
        keys = [self._holdings.keys[row] for row in rows]
        culprit = f"{record.attack} on {record.surrogate}"
        images = self._images.take(rows)
        return MakeUnit(culprit, weight, self._bench, record, images, keys, inputs, maker)

    def _saved(self, record: SetRecord, rows: Any, versions: Sequence[Any]) -> SavedImages:
        files = self._bench.folder.images(record, (self._images.ids[row] for row in rows))
        return SavedImages(files, versions)

    def scoring(self, team: Team, *, clean: bool) -> Work:
        """The units that score, on a team of targets, the clean sets or all the others."""
        work, planned = Work(), set()
        for record in (record for record in self._plan.sets if (record.kind == "clean") == clean):
            cells = [cell for cell in record.cells if cell.target in team]
            if cells and record.key not in self._versions:
                self._versions[record.key] = self._holdings.versions(record)
            if None in (versions := self._versions.get(record.key, [])):
                continue
            turns: dict[tuple[str, tuple[int, ...]], list[CellRecord]] = {}
            for cell in (cell for cell in cells if cell.key not in planned):
                planned.add(cell.key)
                done = [found is not None for found in self._holdings.predictions(cell, versions)]
                for rows in self._shards(done):
                    turns.setdefault((cell.defence, tuple(rows.tolist())), []).append(cell)
            for (_, shard), sharing in turns.items():
                for cell in sharing:
                    work.add(len(shard), partial(self._score_unit, record, cell, team, shard))
        return work

    def _score_unit(
        self, record: SetRecord, cell: CellRecord, team: Team, rows: tuple[int, ...]
    ) -> Unit:
        if not self._last_shard or self._last_shard[0] != (record.key, rows):
            self._last_shard = (record.key, rows), self._shard(record, rows)
        defence = self._setup.defences[cell.defence]
        return ScoreUnit(
            culprit=cell.target,
            weight=len(rows),
            bench=self._bench,
            job=cell.key,
            target=self._models[cell.target],
            team=team,
            defence=defence,
            helpers=[self._models[name] for name in defence.models],
            seed=record.seed,
            shard=self._last_shard[1],
        )

    def _shard(self, record: SetRecord, rows: Sequence[int]) -> Shard:
        images = self._images.take(rows)
        versions: list[Any] = [self._versions[record.key][row] for row in rows]
        keys = [self._holdings.score_key(*pair) for pair in zip(rows, versions, strict=True)]
        stored = images if record.kind == "clean" else self._saved(record, rows, versions)
        return Shard(stored, images.ids, keys)

    def sweeping(self, records: Sequence[SweepRecord]) -> Work:
        work = Work()
        for record in records:
            for rows in self._shards([row is not None for row in self._holdings.rows(record.key)]):
                work.add(len(rows), partial(self._sweep_unit, record, rows))
        return work

    def _sweep_unit(self, record: SweepRecord, rows: Rows) -> Unit:
        model, keys = self._models[record.surrogate], [self._holdings.keys[row] for row in rows]
        images = self._images.take(rows)
        return SweepUnit(model.name, len(rows), self._bench, record, model, images, keys)

    def _shards(self, done: Sequence[bool]) -> Iterator[Rows]:
        """The images still to do, between boundaries that no interruption moves."""
        kind = "cpu" if self._bench.device.type == "cpu" else "gpu"
        usual = images_at_once(_SHARD_PIXELS[kind], self._setup.size, _LARGEST_SHARD[kind])
        size = self._study.shard or usual
        for start in range(0, len(done), size):
            if len(rows := start + np.flatnonzero(~np.array(done[start : start + size]))):
                yield rows


def _holds(file: Path, expected: str) -> bool:
    return file.is_file() and digest(file.read_bytes()) == expected
