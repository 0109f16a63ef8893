"""The units of work that a plan still needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.attacks.recipe import Recipe
from spillover.attacks.threats import threat_for
from spillover.batching import images_at_once
from spillover.storage import digest, key_of
from spillover.study.bench import Bench
from spillover.study.code_version import code_version
from spillover.study.executors import Unit
from spillover.study.holdings import Holdings
from spillover.study.making import Crafting, MakeUnit, Noise, SavedImages, Shuffling
from spillover.study.manifest import NO_ANSWER, CellRecord, SetRecord, SweepRecord
from spillover.study.plan import Plan
from spillover.study.scoring import ScoreUnit, Shard, Team
from spillover.study.sweeping import SweepUnit
from spillover.study.witness import WITNESS, WitnessUnit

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
            recipe = self._plan.recipe_of(record)
            cost = recipe.cost if recipe else 0.1
            if recipe and not self._holdings.whole_job(record):
                work.add(cost, partial(self._witness_unit, record, 0, checks=False))
            for rows in self._shards(self._intact(record, inputs)):
                weight, some = cost * len(rows), [inputs[row] for row in rows]
                work.add(weight, partial(self._make_unit, record, rows, some, weight))
        return work

    def rechecking(self, earlier: Sequence[SetRecord]) -> Work:
        """The units that test stored sets whose attack may give other pixels by now."""
        work = Work()
        for record in {record.folder: record for record in (*earlier, *self._plan.sets)}.values():
            recipe = self._plan.recipe_of(record)
            if not recipe or not (stored := self._holdings.whole_job(record)):
                continue
            witness = stored.get(WITNESS, {})
            users = self._models[record.surrogate].runs_users_code or _has_users_part(recipe)
            if not users and witness.get("code") == code_version():
                continue
            inputs = self._inputs(record)
            pairs = list(zip(self._holdings.keys, inputs, strict=True))
            row, expected = 0, None
            if (pair := (witness.get("image"), witness.get("input"))) in pairs:
                row, expected = pairs.index(pair), self._bench.ledger.witness_file(record.key)
            elif any(intact := self._intact(record, inputs)):
                row = intact.index(True)
                expected = self._bench.folder.image(record, self._images.ids[row])
            unit = partial(self._witness_unit, record, row, checks=True, expected=expected)
            work.add(recipe.cost, unit)
        return work

    def _witness_unit(self, record: SetRecord, row: int, **check: Any) -> Unit:
        recipe, given = self._plan.recipe_of(record), self._inputs(record)[row]
        assert recipe is not None
        facts = {"image": self._holdings.keys[row], "input": given, "code": code_version()}
        crafting = self._make_unit(record, np.array([row]), [given], recipe.cost)
        return WitnessUnit(crafting, facts, **check)

    def _intact(self, record: SetRecord, inputs: list[Any]) -> list[bool]:
        files = self._bench.folder.images(record, self._images.ids)
        return [
            row is not None and row["input"] == given and _holds(file, row["png"])
            for row, given, file in zip(self._holdings.made(record), inputs, files, strict=True)
        ]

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
        return [code_version()] * len(images)

    def _donors(self, seed: int) -> Rows:
        """A ring of the images in random order, in which each takes from the one before it."""
        ring = np.argsort([key_of(seed, image_id) for image_id in self._images.ids])
        donors = np.empty_like(ring)
        donors[ring] = np.roll(ring, 1)
        return donors

    def _make_unit(
        self, record: SetRecord, rows: Rows, inputs: list[Any], weight: float
    ) -> MakeUnit:
        threat = threat_for(self._study.norm, record.eps, grey=self._setup.images.grey)
        maker: Crafting | Noise | Shuffling = Noise(threat)
        if recipe := self._plan.recipe_of(record):
            pool = self._pool.set if self._pool and recipe.needs_pool else None
            model = self._models[record.surrogate]
            maker = Crafting(model, recipe, threat, self._study.targeted, pool)
        elif origin := self._plan.origins.get(record.key):
            donors, versions = zip(*inputs, strict=True)
            maker = Shuffling(self._images.take(donors), self._saved(origin, donors, versions))
        keys = [self._holdings.keys[row] for row in rows]
        culprit = f"{record.attack} on {record.surrogate}"
        images = self._images.take(rows)
        return MakeUnit(
            culprit,
            weight,
            self._bench,
            record,
            images,
            keys,
            inputs,
            maker,
            self._setup.images.grey,
        )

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
                found = self._holdings.predictions(cell, versions)
                done = [answer not in (None, NO_ANSWER) for answer in found]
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


def _has_users_part(recipe: Recipe) -> bool:
    return not all(type(part).__module__.startswith("spillover.") for part in recipe.parts)


def _holds(file: Path, expected: str) -> bool:
    return file.is_file() and digest(file.read_bytes()) == expected
