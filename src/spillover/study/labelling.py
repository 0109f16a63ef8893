"""Labels for images that came without any: a model's own clean predictions."""

from dataclasses import replace

import numpy as np

from spillover.errors import blaming_the_model
from spillover.models.classifier import to_images
from spillover.study.bench import Bench
from spillover.study.images import Images, with_target_labels
from spillover.study.models import StudyModel

_READ_AT_ONCE = 64


def labelled_by(model: StudyModel, images: Images, bench: Bench, *, targeted: bool) -> Images:
    with blaming_the_model():
        classifier = bench.scorer(model)
        labels = [
            classifier.logits(to_images(batch.read()))[:, model.outputs].argmax(1).numpy()
            for batch in images.set.batches(_READ_AT_ONCE)
        ]
    labelled = images.set.with_labels(np.concatenate(labels), bench.classes)
    return replace(images, set=with_target_labels(labelled) if targeted else labelled)
