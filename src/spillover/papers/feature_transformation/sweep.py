"""The accuracy-preservation sweep: a surrogate's accuracy under each feature transformation."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch

from spillover.attacks.feature_transformation import STRATEGIES, FeatureTransformation
from spillover.attacks.preservation import predict_transformed
from spillover.attacks.recipe import Recipe
from spillover.data.imageset import ImageSet
from spillover.models.classifier import to_images
from spillover.papers.feature_transformation.analysis import FILE
from spillover.papers.feature_transformation.record import SweepRecord
from spillover.sources.matched import MatchedModel
from spillover.study.extras import Extra
from spillover.study.plan.code_version import code_version
from spillover.study.settings.study import Study
from spillover.study.store.extending import changed_and_doubtful, with_earlier_commands
from spillover.study.store.finished import Finished
from spillover.study.store.manifest import Manifest
from spillover.study.units.executors import Work
from spillover.study.units.workspace import Positions, Workspace
from spillover.support.errors import blaming_the_model
from spillover.support.progress import Advance
from spillover.support.randomness import Draws
from spillover.support.storage import atomic, key_of

_RADII = (0, 0.05, 0.1, 0.25, 0.5, *range(1, 11))
_VARIANTS = [
    FeatureTransformation(strategy, r, signed=signed)
    for strategy in STRATEGIES
    for signed in ((False, True) if strategy in ("III", "IV") else (False,))
    for r in _RADII
]


class Sweep(Extra):
    @staticmethod
    def needs(study: Study) -> list[Recipe]:
        return [
            Recipe((FeatureTransformation(site=site, m=2),)) for site in study.attached("sweeps")
        ]

    def work(self) -> None:
        work, finished = Work(), self.run.finished
        for record in self._planned():
            done = [row is not None for row in finished.rows(record.key)]
            for rows in self.run.workspace.shards(done):
                work.add(len(rows), partial(self._unit, record, rows))
        self.run.do("Sweeping feature transformations", work)

    def store(self, manifest: Manifest, earlier: Manifest | None) -> Manifest:
        finished, planned = self.run.finished, self._planned()
        sweeps = [sweep for sweep in planned if None not in finished.rows(sweep.key)]
        named = {(sweep.surrogate, sweep.site) for sweep in planned}
        for old in earlier.attached("sweeps") if earlier else ():
            assert earlier is not None
            if (old.surrogate, old.site) in named:
                continue
            changed, doubtful = changed_and_doubtful(manifest, earlier)
            if old.surrogate in changed | doubtful or None in finished.rows(old.key):
                note = (
                    f"The earlier sweep of {old.surrogate} at {old.site} is left out, since its "
                    "model or images have changed. Run its command again to bring it up to date."
                )
                manifest = manifest.but(notes=[*manifest.notes, note])
            else:
                sweeps.append(old)
                manifest = with_earlier_commands(manifest, earlier)
        file = self.run.workspace.folder.path / FILE
        if sweeps:
            with atomic(file) as partial_file:
                _table(sweeps, self.plan.setup.images.set, finished).to_parquet(partial_file)
        else:
            file.unlink(missing_ok=True)
        return manifest.but(sweeps=sweeps)

    def _planned(self) -> list[SweepRecord]:
        study, models, sample = self.plan.setup.study, self.plan.models, self.plan.setup.sample
        records, seed = [], study.seeds[0]
        for name, site in product(study.named_surrogates, dict.fromkeys(study.attached("sweeps"))):
            if model := models.get(name):
                depends = model.record.fingerprint, model.outputs.tolist(), sample.shape
                key = key_of(code_version(), depends, study.precision, site, seed, _VARIANTS)
                records.append(SweepRecord(surrogate=name, site=site, seed=seed, key=key))
        return records

    def _unit(self, record: SweepRecord, rows: Positions) -> "SweepUnit":
        model, images = self.plan.models[record.surrogate], self.plan.setup.images.set.take(rows)
        keys = [self.run.finished.keys[row] for row in rows]
        return SweepUnit(model.name, len(rows), self.run.workspace, record, model, images, keys)


@dataclass(frozen=True)
class SweepUnit:
    culprit: str
    weight: float
    workspace: Workspace
    record: SweepRecord
    model: MatchedModel
    images: ImageSet
    row_keys: list[str]

    def read(self) -> torch.Tensor:
        return to_images(self.images.read()).contiguous()

    def run(self, images: torch.Tensor, advance: Advance) -> None:
        device, edits = self.workspace.device, [variant.transform for variant in _VARIANTS]
        images = images.to(device)
        draws = Draws.for_images(self.record.seed, self.images.ids, device)
        with blaming_the_model():
            surrogate = self.workspace.surrogate(self.model)
            clean, changed = predict_transformed(surrogate, self.record.site, edits, images, draws)
        answers = torch.cat([clean[:, None], changed[:, :, 0].T], 1).cpu().numpy()
        predictions = self.model.in_data_classes(answers, numbered=not self.workspace.classes.names)
        rows = dict(zip(self.row_keys, predictions.tolist(), strict=True))
        self.workspace.ledger.add(self.record.key, rows)


def _table(records: Iterable[SweepRecord], images: ImageSet, finished: Finished) -> pd.DataFrame:
    """A row for each surrogate, site and transformation. Strategy `none` is the plain model."""
    variants = [("none", False, 0.0), *((v.strategy, v.signed, v.r) for v in _VARIANTS)]
    rows = []
    for record in records:
        right = np.array(finished.rows(record.key)) == images.labels[:, None]
        for variant, count in zip(variants, right.sum(0), strict=True):
            rows.append((record.surrogate, record.site, *variant, len(images), count))
    columns = ["surrogate", "site", "strategy", "signed", "r", "n", "n_correct"]
    return pd.DataFrame(rows, columns=columns)
