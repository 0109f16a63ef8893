"""The images among which an encoder looks for a nearest neighbour."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.sampling import fair_order
from spillover.data.scanned import ScannedImages
from spillover.models.classifier import Classifier, to_images
from spillover.sources.encoders import vectors
from spillover.sources.interface import Material
from spillover.support.errors import InputError, ModelError
from spillover.support.progress import Advance

_IN_A_FILE, _READ_AT_ONCE = 256, 32
_ROUNDING = 1e-3


def training_images(train: ScannedImages, most: int | None) -> ScannedImages:
    train.set.require_labels("a gallery of classes")
    return train.take(fair_order(train.set.ids, train.set.labels)[:most]) if most else train


def clean_images(classes: Classes, material: Material, most: int | None) -> ScannedImages:
    """A fair sample of the data, with every image that is scored, and labelled as those are."""
    data, scored = material.data, material.scored
    assert data is not None
    assert scored is not None
    kept = {*scored.set.ids, *data.head(most or len(data)).ids}
    images = data.take([image_id in kept for image_id in data.ids])
    if not images.labelled:
        if not classes.count:
            raise InputError(
                f"{data.source} has no labels, so an embed: model has no classes to share with the "
                "rest of its ensemble. Put the images in folders named after their classes."
            )
        # Until a model has labelled them, any labels serve to try the encoder.
        labels = np.arange(len(images)) % classes.count
        if material.label:
            given = dict(zip(scored.set.ids, scored.set.labels, strict=True))
            labels = np.array([given.get(image_id, -1) for image_id in images.ids])
            if (others := labels < 0).any():
                labels[others] = material.label(images.take(others))
        images = images.with_labels(labels, classes)
    return ScannedImages.of(replace(images, target_labels=None))


def check_gallery(name: str, gallery: ScannedImages, scored: ScannedImages | None) -> None:
    """An attack that could not succeed would look like robustness."""
    if len(set(gallery.digests)) < 2:
        raise InputError(f"The gallery of {name} holds one image. Give it two or more.")
    if scored and scored.set.target_labels is not None:
        absent = np.setdiff1d(scored.set.target_labels, gallery.set.labels)
        if len(absent):
            raise InputError(
                f"The gallery of {name} has no image of {len(absent):,} target classes, such as "
                f"{gallery.set.classes.name(absent[0])}, so no attack could reach them. Give "
                "--train with images of every class, or leave out --targeted."
            )


def embedded(
    encoder: Classifier, identity: str, gallery: ScannedImages, advance: Advance
) -> list[Path]:
    """The files that hold the gallery's vectors. Each is made once, so a run can resume."""
    files = []
    for start in range(0, len(gallery), _IN_A_FILE):
        part = gallery.take(np.arange(start, min(start + _IN_A_FILE, len(gallery))))
        files.append(file := vectors.file_for("images", identity, part.set.size, part.digests))
        if _still_holds(vectors.stored(file), encoder, part.set):
            advance(len(part))
            continue
        rows = []
        for batch in part.set.batches(_READ_AT_ONCE):
            rows.append(_vectors_of(encoder, batch))
            advance(len(batch))
        vectors.save(file, torch.cat(rows))
    return files


def _still_holds(stored: Tensor | None, encoder: Classifier, images: ImageSet) -> bool:
    """An encoder can change in ways that no hash follows, so one image is embedded again."""
    if stored is None:
        return False
    now, then = F.normalize(_vectors_of(encoder, images.take([0]))), F.normalize(stored[:1])
    return now.shape == then.shape and bool((now - then).norm() < _ROUNDING)


def _vectors_of(encoder: Classifier, images: ImageSet) -> Tensor:
    rows = encoder.logits(to_images(images.read()))
    if not (finite := rows.isfinite().all(1)).all():
        raise ModelError(f"its embedding of {images.ids[int(finite.int().argmin())]} is not finite")
    return rows
