"""The accuracy-preservation sweep: a surrogate's accuracy under each feature transformation."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from spillover.attacks.feature_transformation import STRATEGIES, FeatureTransformation
from spillover.attacks.preservation import predict_transformed
from spillover.data.imageset import ImageSet
from spillover.errors import blaming_the_model
from spillover.models.classifier import to_images
from spillover.progress import Advance
from spillover.randomness import Draws
from spillover.storage import key_of
from spillover.study.bench import Bench
from spillover.study.code_version import code_version
from spillover.study.holdings import Holdings
from spillover.study.manifest import SweepRecord
from spillover.study.models import StudyModel

_RADII = (0, 0.05, 0.1, 0.25, 0.5, *range(1, 11))
_VARIANTS = [
    FeatureTransformation(strategy, r, signed=signed)
    for strategy in STRATEGIES
    for signed in ((False, True) if strategy in ("III", "IV") else (False,))
    for r in _RADII
]


def plan_sweep(bench: Bench, model: StudyModel, site: str, seed: int) -> SweepRecord:
    depends = model.record.fingerprint, model.outputs.tolist(), bench.sample.shape, bench.precision
    key = key_of(code_version(), depends, site, seed, _VARIANTS)
    return SweepRecord(surrogate=model.name, site=site, seed=seed, key=key)


@dataclass(frozen=True)
class SweepUnit:
    culprit: str
    weight: float
    bench: Bench
    record: SweepRecord
    model: StudyModel
    images: ImageSet
    row_keys: list[str]

    def read(self) -> torch.Tensor:
        return to_images(self.images.read()).contiguous()

    def run(self, images: torch.Tensor, advance: Advance) -> None:
        device, edits = self.bench.device, [variant.transform for variant in _VARIANTS]
        images = images.to(device)
        draws = Draws.for_images(self.record.seed, self.images.ids, device)
        with blaming_the_model():
            surrogate = self.bench.surrogate(self.model)
            clean, changed = predict_transformed(surrogate, self.record.site, edits, images, draws)
        answers = torch.cat([clean[:, None], changed[:, :, 0].T], 1).cpu().numpy()
        predictions = self.model.in_data_classes(answers, numbered=not self.bench.classes.names)
        rows = dict(zip(self.row_keys, predictions.tolist(), strict=True))
        self.bench.ledger.add(self.record.key, rows)


def sweep_table(
    records: Iterable[SweepRecord], images: ImageSet, holdings: Holdings
) -> pd.DataFrame:
    """A row for each surrogate, site and transformation. Strategy `none` is the plain model."""
    variants = [("none", False, 0.0), *((v.strategy, v.signed, v.r) for v in _VARIANTS)]
    rows = []
    for record in records:
        right = np.array(holdings.rows(record.key)) == images.labels[:, None]
        for variant, count in zip(variants, right.sum(0), strict=True):
            rows.append((record.surrogate, record.site, *variant, len(images), count))
    columns = ["surrogate", "site", "strategy", "signed", "r", "n", "n_correct"]
    return pd.DataFrame(rows, columns=columns)
