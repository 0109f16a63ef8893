"""Labels for images that came without any: a model's own clean predictions."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spillover.data.imageset import ImageSet
from spillover.data.scanned import ScannedImages
from spillover.models.classifier import to_images
from spillover.sources.matched import MatchedModel
from spillover.study.plan.images import with_target_labels
from spillover.study.units.workspace import Workspace
from spillover.support.errors import blaming_the_model

_READ_AT_ONCE = 64


def labels_by(model: MatchedModel, workspace: Workspace, images: ImageSet) -> NDArray[np.int64]:
    with blaming_the_model():
        classifier = workspace.scorer(model)
        labels = [
            classifier.logits(to_images(batch.read()))[:, model.outputs].argmax(1).numpy()
            for batch in images.batches(_READ_AT_ONCE)
        ]
    return np.concatenate(labels)


def labelled_by(
    model: MatchedModel, images: ScannedImages, workspace: Workspace, *, targeted: bool
) -> ScannedImages:
    labelled = images.set.with_labels(labels_by(model, workspace, images.set), workspace.classes)
    return replace(images, set=with_target_labels(labelled) if targeted else labelled)
