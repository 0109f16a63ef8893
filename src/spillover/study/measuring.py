"""Taking the further measures of visibility, on every set that a command names."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from spillover.attacks.recipe import Recipe
from spillover.data.imageset import ImageSet
from spillover.models.classifier import to_images
from spillover.study.extras import Extra
from spillover.study.plan.measures import Measure, measured
from spillover.study.settings.study import Study
from spillover.study.store.manifest import Manifest, SetRecord
from spillover.study.units.craft import Pixels, SavedImages
from spillover.study.units.executors import Work
from spillover.study.units.workspace import Positions, Workspace
from spillover.support.progress import Advance
from spillover.support.storage import atomic, key_of

_AT_ONCE = 8


class Measuring(Extra):
    @staticmethod
    def needs(study: Study) -> list[Recipe]:
        return []

    def work(self) -> None:
        work = Work()
        for name, (_, key) in self.plan.setup.measures.items():
            for record in (record for record in self.plan.sets if record.kind != "clean"):
                versions = self.run.finished.versions(record)
                values = self._values(key, record)
                done = [v is None or x is not None for v, x in zip(versions, values, strict=True)]
                for rows in self.run.workspace.shards(done):
                    work.add(len(rows), partial(self._unit, name, record, rows, versions))
        self.run.do("Measuring visibility", work)

    def store(self, manifest: Manifest, earlier: Manifest | None) -> Manifest:
        keys = {name: key for name, (_, key) in self.plan.setup.measures.items()}
        keys = (earlier.measures if earlier else {}) | keys
        file, ids = self.run.workspace.folder.measures_file, self.plan.setup.images.set.ids
        frames = [
            pd.DataFrame(
                {"surrogate": s.surrogate, "attack": s.attack, "eps": s.eps, "seed": s.seed}
                | {"id": ids, "measure": name, "value": np.array(self._values(key, s), float)}
            )
            for name, key in keys.items()
            for s in manifest.sets
            if s.kind != "clean"
        ]
        if frames:
            with atomic(file) as partial_file:
                pd.concat(frames).dropna().to_parquet(partial_file, index=False)
        else:
            file.unlink(missing_ok=True)
        return manifest.but(measures=keys if frames else {})

    def _values(self, key: str, record: SetRecord) -> list[float | None]:
        finished = self.run.finished
        return finished.by_version(key_of(key, record.key), finished.versions(record))

    def _unit(
        self, name: str, record: SetRecord, rows: Positions, versions: list[str | None]
    ) -> "MeasureUnit":
        workspace, images = self.run.workspace, self.plan.setup.images.set.take(rows)
        digests = [str(versions[row]) for row in rows]
        saved = SavedImages(workspace.folder.images(record, images.ids), digests)
        keys = [self.run.finished.score_key(*pair) for pair in zip(rows, digests, strict=True)]
        measure, key = self.plan.setup.measures[name]
        job = key_of(key, record.key)
        return MeasureUnit(name, len(rows), workspace, job, measure, images, saved, keys)


@dataclass(frozen=True)
class MeasureUnit:
    culprit: str
    weight: float
    workspace: Workspace
    job: str
    measure: Measure
    images: ImageSet
    changed: SavedImages
    row_keys: list[str]

    def read(self) -> tuple[Pixels, Pixels]:
        return self.images.read(), self.changed.read()

    def run(self, inputs: tuple[Pixels, Pixels], advance: Advance) -> None:
        values: list[float] = []
        for start in range(0, len(self.row_keys), _AT_ONCE):
            pair = (to_images(x[start : start + _AT_ONCE], self.workspace.device) for x in inputs)
            values += measured(self.culprit, self.measure, *pair)
        self.workspace.ledger.add(self.job, dict(zip(self.row_keys, values, strict=True)))
