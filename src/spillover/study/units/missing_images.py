"""The units that make the images that a plan still lacks, and that test those it has."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spillover.attacks.recipe import is_ours
from spillover.models.non_classes import ABSTAINED, NO_ANSWER
from spillover.study.plan.code_version import code_version
from spillover.study.plan.sets import Plan
from spillover.study.store.finished import Finished
from spillover.study.store.manifest import NO_DEFENCE, SetRecord
from spillover.study.units.craft import (
    Carrying,
    Crafting,
    CraftUnit,
    Maker,
    Noise,
    SavedImages,
    Shuffling,
)
from spillover.study.units.executors import Unit, Work
from spillover.study.units.universal import Universal
from spillover.study.units.witness import WITNESS, WitnessUnit
from spillover.study.units.workspace import Positions, Workspace
from spillover.support.storage import digest, key_of
from spillover.support.tensors import images_at_once
from spillover.threats.grey import threat_for

_WITNESS_PIXELS, _MOST_WITNESSES = 8 * 299 * 299, 32
_CONTROLS_COST = 0.1


class MissingImages:
    def __init__(
        self, plan: Plan, workspace: Workspace, finished: Finished, paces: Mapping[str, float]
    ) -> None:
        """`paces` are rough seconds an image by model, or 0 where none was scored just now."""
        self._plan, self._workspace, self._finished = plan, workspace, finished
        self._images = plan.setup.images.set
        self.passes_left: defaultdict[str, float] = defaultdict(float)
        """By surrogate, in the work that has been handed out."""
        paces = {s.surrogate: paces.get(s.surrogate, 0) for s in plan.sets if s.kind == "attack"}
        least = min(paces.values(), default=0)
        self._slowness = {name: pace / least for name, pace in paces.items() if least}
        most = min(workspace.shard or _MOST_WITNESSES, _MOST_WITNESSES)
        self._witnesses = min(
            images_at_once(_WITNESS_PIXELS, plan.setup.size, most), len(self._images)
        )

    def work(self, *kinds: str, up_to: float = math.inf) -> Work:
        """The units that make the missing, outdated or damaged images of these kinds of set."""
        work = Work()
        for record in (s for s in self._plan.sets if s.kind in kinds and s.eps <= up_to):
            if None in (inputs := self._inputs(record)):
                continue
            start = 0
            if record.kind == "attack" and not self._finished.whole_job(record):
                first = np.arange(start := min(self._witnesses, len(inputs)))
                work.add(self._weight(record, first), partial(self._witness, record, first, inputs))
                self.passes_left[record.surrogate] += self._passes(record, first)
            carried = np.array([isinstance(given, dict) for given in inputs])
            for rows in self._workspace.shards(self._intact(record, inputs), start):
                for part in filter(len, (rows[~carried[rows]], rows[carried[rows]])):
                    crafted = None if carried[part[0]] else record
                    work.add(self._weight(crafted, part), partial(self._unit, record, part, inputs))
                    self.passes_left[record.surrogate] += self._passes(crafted, part)
        return work

    def checks(self, earlier: Sequence[SetRecord]) -> Work:
        """The units that test stored sets whose attack may give other pixels by now."""
        work = Work()
        places = {key: place for place, key in enumerate(self._finished.keys)}
        for record in {record.folder: record for record in (*earlier, *self._plan.sets)}.values():
            recipe = self._plan.recipe_of(record)
            if not recipe or not (stored := self._finished.whole_job(record)):
                continue
            witness, source = stored.get(WITNESS, {}), self._plan.models[record.surrogate].source
            is_known = not source.runs_users_code and all(map(is_ours, recipe.parts))
            if is_known and witness.get("code") == code_version():
                continue
            intact = self._intact(record, inputs := self._inputs(record))
            # A carried image was not crafted, so it can vouch for nothing.
            intact = [ok and not isinstance(x, dict) for ok, x in zip(intact, inputs, strict=True)]
            same = [places[key] for key in witness.get("images", ()) if key in places]
            rows = np.array([row for row in same if row < len(intact) and intact[row]], np.int64)
            if not len(rows):
                rows = np.flatnonzero(intact)[: self._witnesses]
            if len(rows):
                unit = partial(self._witness, record, rows, inputs, checks=True)
                work.add(self._weight(record, rows), unit)
            else:
                # Nothing can vouch for its rows of other images.
                self._workspace.ledger.add(record.key, dict.fromkeys(stored))
        return work

    def _weight(self, record: SetRecord | None, rows: Positions) -> float:
        slowness = self._slowness.get(record.surrogate, 1) if record else 1
        return self._passes(record, rows) * slowness

    def _passes(self, record: SetRecord | None, rows: Positions) -> float:
        recipe = record and self._plan.recipe_of(record)
        return len(rows) * (recipe.cost if recipe else _CONTROLS_COST)

    def _witness(
        self, record: SetRecord, rows: Positions, inputs: list[Any], *, checks: bool = False
    ) -> Unit:
        unit, stored = self._unit(record, rows, inputs), None
        if checks:
            made, files = (
                self._finished.made(record),
                self._workspace.folder.images(record, unit.images.ids),
            )
            stored = SavedImages(files, [made[row]["png"] for row in rows])
        return WitnessUnit(unit, code_version(), stored)

    def _intact(self, record: SetRecord, inputs: list[Any]) -> list[bool]:
        files = self._workspace.folder.images(record, self._images.ids)
        return [
            row is not None
            and row["input"] == given
            and not row.get("unanswered")
            and _holds(file, row["png"])
            for row, given, file in zip(self._finished.made(record), inputs, files, strict=False)
        ]

    def _inputs(self, record: SetRecord) -> list[Any]:
        """For each image, what else its changed version depends on."""
        images = self._images
        if record.kind == "attack":
            labels = images.labels if images.target_labels is None else images.target_labels
            model = self._plan.models[record.surrogate]
            inputs = model.source.labels_to_attack(model.outputs[labels], images.ids).tolist()
            carried = self._fooling_at_a_smaller_budget(record)
            return [carried.get(row, inputs[row]) for row in range(self._plan.size_of(record))]
        if origin := self._plan.origin_of(record):
            versions = self._finished.versions(origin)
            return [
                None if versions[donor] is None else [int(donor), versions[donor]]
                for donor in self._donors(record)
            ]
        return [code_version()] * len(images)

    def _fooling_at_a_smaller_budget(self, record: SetRecord) -> dict[int, dict[str, Any]]:
        """Past the `thorough` images: those that the same attack has made fool every target."""
        study, images = self._plan.setup.study, self._images
        if study.universal or not (study.thorough and (smaller := self._plan.next_smaller(record))):
            return {}
        versions = self._finished.versions(smaller)
        cells = [c for c in smaller.cells if c.target in study.named_targets]
        fooled = np.full(len(images), bool(cells))
        for cell in (cell for cell in cells if cell.defence == NO_DEFENCE):
            found = self._finished.predictions(cell, versions)
            answers = np.array([NO_ANSWER if answer is None else answer for answer in found])
            wrong = (answers != images.labels) & ~np.isin(answers, (NO_ANSWER, ABSTAINED))
            fooled &= wrong if images.target_labels is None else answers == images.target_labels
        fooled[: max(study.thorough, self._witnesses)] = False
        return {row: {"carried": versions[row]} for row in np.flatnonzero(fooled).tolist()}

    def _donors(self, record: SetRecord) -> Positions:
        """A ring of the images in random order, in which each takes from the one before it."""
        ring = np.argsort([key_of(record.seed, name) for name in self._images.ids[: record.limit]])
        donors = np.empty_like(ring)
        donors[ring] = np.roll(ring, 1)
        return donors

    def _unit(self, record: SetRecord, rows: Positions, all_inputs: list[Any]) -> CraftUnit:
        plan, inputs = self._plan, [all_inputs[row] for row in rows]
        study, grey = plan.setup.study, plan.setup.images.grey
        threat = threat_for(study.norm, record.eps, grey=grey)
        maker: Maker = Noise(threat)
        if isinstance(inputs[0], dict) and (smaller := plan.next_smaller(record)):
            files = self._workspace.folder.images(smaller, self._images.take(rows).ids)
            maker = Carrying(SavedImages(files, [given["carried"] for given in inputs]))
        elif recipe := plan.recipe_of(record):
            pool = plan.pool.set if plan.pool and recipe.needs_pool else None
            model, asked = plan.models[record.surrogate], plan.asked_by(recipe)
            maker = Crafting(model, recipe, threat, study.targeted, pool, asked)
            if examples := plan.setup.examples:
                maker = Universal(maker, examples.set)
        elif origin := plan.origin_of(record):
            places, versions = zip(*inputs, strict=True)
            donors = self._images.take(places)
            maker = Shuffling(
                donors, SavedImages(self._workspace.folder.images(origin, donors.ids), versions)
            )
        return CraftUnit(
            culprit=f"{record.attack} on {record.surrogate}",
            weight=self._weight(record, rows),
            workspace=self._workspace,
            record=record,
            images=self._images.take(rows),
            row_keys=[self._finished.keys[row] for row in rows],
            inputs=inputs,
            maker=maker,
            grey=grey,
        )


def _holds(file: Path, expected: str) -> bool:
    return file.is_file() and digest(file.read_bytes()) == expected
