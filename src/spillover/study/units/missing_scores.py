"""The units that score the cells that a plan still lacks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from spillover.models.non_classes import NO_ANSWER
from spillover.models.subjects import subjects_of
from spillover.study.plan.sets import Plan
from spillover.study.store.finished import Finished
from spillover.study.store.manifest import CellRecord, SetRecord
from spillover.study.units.craft import SavedImages
from spillover.study.units.executors import Unit, Work
from spillover.study.units.score import ScoreUnit, Shard, Team
from spillover.study.units.workspace import Workspace


class MissingScores:
    def __init__(self, plan: Plan, workspace: Workspace, finished: Finished) -> None:
        self._plan, self._workspace, self._finished = plan, workspace, finished
        self._versions: dict[str, list[str | None]] = {}
        """By set, read once for all targets, since sets are finished before they are scored."""
        self._last_shard: tuple[Any, Shard] | None = None

    def work(self, team: Team, *, clean: bool) -> Work:
        """The units that score, on a team of targets, the clean sets or all the others."""
        work, planned = Work(), set()
        for record in (record for record in self._plan.sets if (record.kind == "clean") == clean):
            cells = [cell for cell in record.cells if cell.target in team]
            if cells and record.key not in self._versions:
                self._versions[record.key] = self._finished.versions(record)
            if None in (versions := self._versions.get(record.key, []))[: record.limit]:
                continue
            turns: dict[tuple[str, tuple[int, ...]], list[CellRecord]] = {}
            for cell in (cell for cell in cells if cell.key not in planned):
                planned.add(cell.key)
                found = self._finished.predictions(cell, versions)
                done = [answer not in (None, NO_ANSWER) for answer in found[: cell.images]]
                for rows in self._workspace.shards(done):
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
        defence = self._plan.setup.defences[cell.defence]
        return ScoreUnit(
            culprit=cell.target,
            weight=len(rows),
            workspace=self._workspace,
            job=cell.key,
            target=self._plan.models[cell.target],
            team=team,
            defence=defence,
            defence_name=cell.defence,
            helpers=[self._plan.models[name] for name in defence.models],
            seed=record.seed,
            shard=self._last_shard[1],
        )

    def _shard(self, record: SetRecord, rows: Sequence[int]) -> Shard:
        images = self._plan.setup.images.set.take(rows)
        versions: list[Any] = [self._versions[record.key][row] for row in rows]
        keys = [self._finished.score_key(*pair) for pair in zip(rows, versions, strict=True)]
        stored = (
            images
            if record.kind == "clean"
            else SavedImages(self._workspace.folder.images(record, images.ids), versions)
        )
        return Shard(stored, subjects_of(images), keys)
