"""How far a change moves each image's embedding, as a measure beside those of visibility."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.models.classifier import Classifier, to_pixels
from spillover.models.classifiers import NetworkClassifier
from spillover.sources.matched import MatchedModel
from spillover.study.plan.measures import Measure
from spillover.study.store.manifest import cosine_shift
from spillover.study.units.workspace import Workspace
from spillover.support.errors import blaming_the_model
from spillover.support.storage import digest, key_of


def shift_measures(
    models: Iterable[MatchedModel], workspace: Workspace
) -> dict[str, tuple[Measure, str]]:
    """One for each model with a gallery, with what its values are keyed by."""
    return {
        cosine_shift(model.name): (
            _CosineShift(model, workspace),
            key_of("cosine shift", model.record.fingerprint),
        )
        for model in models
        if model.record.gallery
    }


@dataclass(frozen=True)
class _CosineShift:
    """1 − cos(clean embedding, changed embedding)."""

    model: MatchedModel
    workspace: Workspace

    @blaming_the_model()
    def __call__(self, clean: Tensor, changed: Tensor) -> Tensor:
        encoder, known = self.workspace.hold(self.model.name, self._loaded)
        # Every set is compared with the same clean images.
        keys = [digest(pixels) for pixels in to_pixels(clean)]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            known.update(zip((keys[row] for row in new), encoder.logits(clean[new]), strict=True))
        before, after = torch.stack([known[key] for key in keys]), encoder.logits(changed)
        return (1 - F.cosine_similarity(before.double(), after.double())).clamp_min(0)

    def _loaded(self) -> tuple[Classifier, dict[str, Tensor]]:
        encoder, workspace = self.model.load().encoder(), self.workspace
        assert encoder is not None
        sample = workspace.sample.to(workspace.device)
        return NetworkClassifier(encoder, sample, workspace.chunk), {}
