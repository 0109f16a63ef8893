"""The plan of a study: its sets and cells, and the units of work that they still need."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover import __version__
from spillover.attacks.recipe import Recipe
from spillover.attacks.threats import THREATS
from spillover.budgets import spell_eps
from spillover.fingerprint import fingerprint
from spillover.storage import digest, key_of
from spillover.study.bench import Bench
from spillover.study.crafts import Craft
from spillover.study.executors import Unit
from spillover.study.folder import slug
from spillover.study.holdings import Holdings
from spillover.study.images import Images
from spillover.study.making import Crafting, MakeUnit, Noise, SavedImages, Shuffling
from spillover.study.manifest import CLEAN, NO_DEFENCE, NOISE, CellRecord, SetRecord, shuffled
from spillover.study.models import StudyModel
from spillover.study.preparation import Setup
from spillover.study.scoring import ScoreUnit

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


class Plan:
    def __init__(
        self,
        setup: Setup,
        bench: Bench,
        models: Mapping[str, StudyModel],
        pool: Images | None,
    ) -> None:
        self._setup, self._study, self._images = setup, setup.study, setup.images.set
        self._bench, self._models, self._pool = bench, models, pool
        self._holdings = Holdings(bench.ledger, setup.images)
        self._recipes: dict[str, Recipe] = {}
        self._origins: dict[str, SetRecord] = {}
        self.sets = [self._add_cells(self._set("clean", CLEAN, 0, seed)) for seed in self._seeds]

    @property
    def _seeds(self) -> list[int]:
        return list(dict.fromkeys(self._study.seeds))

    def add_noise(self) -> None:
        for eps in dict.fromkeys(eps for craft in self._setup.crafts for eps in craft.budgets):
            self.sets += [self._add_cells(self._set("noise", NOISE, eps, s)) for s in self._seeds]

    def add_attack(self, craft: Craft) -> None:
        """Plan a calibrated recipe, with its shuffled control, at every budget and seed."""
        study, surrogate, attack, recipe = self._study, craft.surrogate, craft.attack, craft.recipe
        pool = self._pool.record().fingerprint if self._pool and recipe.needs_pool else None
        code = fingerprint(recipe)
        depends = self._models[surrogate].record.fingerprint, code, pool, study.precision
        for eps in craft.budgets:
            for seed in self._seeds:
                crafted = self._set("attack", attack, eps, seed, surrogate, depends)
                crafted.recipe, crafted.recipe_fingerprint = repr(recipe), code
                crafted.through = craft.through
                crafted.queries = recipe.query.queries if recipe.query else 0
                self._recipes[crafted.key] = recipe
                self.sets.append(self._add_cells(crafted))
                if craft.shuffled:
                    moved = self._set(
                        "shuffled", shuffled(attack), eps, seed, surrogate, crafted.key
                    )
                    moved.recipe_fingerprint, moved.through = code, craft.through
                    self._origins[moved.key] = crafted
                    self.sets.append(self._add_cells(moved))

    def _set(
        self,
        kind: Any,
        attack: str,
        eps: float,
        seed: int,
        surrogate: str = "",
        depends: Any = None,
    ) -> SetRecord:
        study, folder = self._study, None
        if kind != "clean":
            top = "images" if kind == "attack" else "controls"
            names = [slug(name) for name in (surrogate, attack) if name]
            budget = spell_eps(eps, study.norm).replace("/", "_")
            folder = "/".join([top, *names, f"eps-{budget}", f"seed-{seed}"])
        # The folder spells the budget and the seed; clean images depend on neither.
        key = key_of(__version__, self._setup.size, study.norm, study.targeted, folder, depends)
        return SetRecord(
            kind=kind,
            surrogate=surrogate,
            attack=attack,
            eps=eps,
            seed=seed,
            key=key,
            folder=folder,
        )

    def _add_cells(self, record: SetRecord) -> SetRecord:
        own = [record.surrogate] if record.surrogate else list(self._study.models)
        names = dict.fromkeys([*own, *self._study.named_targets])
        crafted_on = self._models[record.surrogate].identities if record.surrogate else set()
        for target in (self._models[name] for name in names if name in self._models):
            for name in self._defences_for(record, target.name):
                defence = self._setup.defences[name]
                answering = [self._models[helper] for helper in defence.models] or [target]
                identity = [(m.record.fingerprint, digest(m.outputs), m.classes) for m in answering]
                seed = record.seed if defence.random else None
                record.cells.append(
                    CellRecord(
                        defence=name,
                        target=target.name,
                        white_box=any(m.identities & crafted_on for m in answering),
                        key=key_of(record.key, identity, defence, seed),
                    )
                )
        return record

    def _defences_for(self, record: SetRecord, target: str) -> list[str]:
        if self._study.audit and target != self._study.audit.target:
            return [NO_DEFENCE]
        return [NO_DEFENCE, record.through] if record.through else list(self._setup.defences)

    def making(self, *kinds: str) -> Work:
        """The units that make the missing, outdated or damaged images of these kinds of set."""
        work = Work()
        for record in (record for record in self.sets if record.kind in kinds):
            inputs = self._inputs(record)
            if None in inputs:
                continue
            intact = [
                row is not None and row["input"] == given and self._is_saved(record, image_id, row)
                for row, given, image_id in zip(
                    self._holdings.made(record), inputs, self._images.ids, strict=True
                )
            ]
            recipe = self._recipes.get(record.key)
            cost = recipe.cost if recipe else 0.1
            for rows in self.shards(intact):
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
            versions = self._holdings.versions(self._origins[record.key])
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

    def _is_saved(self, record: SetRecord, image_id: str, row: Mapping[str, Any]) -> bool:
        file = self._bench.folder.image(record, image_id)
        return file.is_file() and bool(digest(file.read_bytes()) == row["png"])

    def _make_unit(self, record: SetRecord, rows: Rows, inputs: list[Any], weight: float) -> Unit:
        threat = THREATS[self._study.norm](record.eps)
        maker: Crafting | Noise | Shuffling = Noise(threat)
        if recipe := self._recipes.get(record.key):
            pool = self._pool.set if self._pool and recipe.needs_pool else None
            model = self._models[record.surrogate]
            maker = Crafting(model, recipe, threat, self._study.targeted, pool)
        elif origin := self._origins.get(record.key):
            donors, versions = zip(*inputs, strict=True)
            maker = Shuffling(self._images.take(donors), self._saved(origin, donors, versions))
        keys = [self._holdings.keys[row] for row in rows]
        culprit = f"{record.attack} on {record.surrogate}"
        images = self._images.take(rows)
        return MakeUnit(culprit, weight, self._bench, record, images, keys, inputs, maker)

    def _saved(self, record: SetRecord, rows: Any, versions: Sequence[Any]) -> SavedImages:
        files = [self._bench.folder.image(record, self._images.ids[row]) for row in rows]
        return SavedImages(files, versions)

    def scoring(self, target: str, *, clean: bool) -> Work:
        """The units that score, on one target, the clean sets or all the others."""
        work, planned = Work(), set()
        for record in (record for record in self.sets if (record.kind == "clean") == clean):
            cells = [cell for cell in record.cells if cell.target == target]
            versions = self._holdings.versions(record) if cells else []
            if None in versions:
                continue
            for cell in (cell for cell in cells if cell.key not in planned):
                planned.add(cell.key)
                done = [found is not None for found in self._holdings.predictions(cell, versions)]
                for rows in self.shards(done):
                    some = [versions[row] for row in rows]
                    work.add(len(rows), partial(self._score_unit, record, cell, rows, some))
        return work

    def _score_unit(self, record: SetRecord, cell: CellRecord, rows: Rows, versions: Any) -> Unit:
        defence, shard = self._setup.defences[cell.defence], self._images.take(rows)
        return ScoreUnit(
            culprit=cell.target,
            weight=len(rows),
            bench=self._bench,
            job=cell.key,
            target=self._models[cell.target],
            defence=defence,
            helpers=[self._models[name] for name in defence.models],
            seed=record.seed,
            images=shard if record.kind == "clean" else self._saved(record, rows, versions),
            ids=shard.ids,
            row_keys=[self._holdings.score_key(*pair) for pair in zip(rows, versions, strict=True)],
        )

    def shards(self, done: Sequence[bool]) -> Iterator[Rows]:
        """The images still to do, between boundaries that no interruption moves."""
        kind = "cpu" if self._bench.device.type == "cpu" else "gpu"
        fitting = max(_SHARD_PIXELS[kind] // int(np.prod(self._setup.size)), 1)
        size = self._study.shard or min(1 << (fitting.bit_length() - 1), _LARGEST_SHARD[kind])
        for start in range(0, len(done), size):
            if len(rows := start + np.flatnonzero(~np.array(done[start : start + size]))):
                yield rows
