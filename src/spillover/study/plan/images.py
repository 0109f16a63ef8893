"""Which images a study uses, and at what size."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from spillover.data.classes import Classes, fold
from spillover.data.imageset import ImageSet, Scanned
from spillover.data.sampling import fair_order
from spillover.data.scanned import ScannedImages
from spillover.models.hubs.architectures import imagenet_classes
from spillover.support.errors import InputError
from spillover.support.randomness import Draws

_SCANNED_AT_ONCE = 256
_MOST_EXAMPLES = 512


def select(
    data: ImageSet,
    limit: int | None,
    fitted_on: Collection[str],
    *,
    one_per_class: bool = False,
    held: Sequence[str] = (),
) -> tuple[ScannedImages, int]:
    """A fair sample of `limit` images that no model was fitted on, and how many were.

    The ids that a run folder already `held` come first, in their order.
    """
    fair, places = data.head(len(data)), {image_id: place for place, image_id in enumerate(held)}
    ranks = [places.get(image_id, len(held)) for image_id in fair.ids]
    ordered = fair.take(np.argsort(ranks, kind="stable"))
    rows, scans, overlap = [], [], 0
    taken_classes: set[int] = set()
    # Equal parts, since a part that reaches past the limit may download images in vain.
    wanted = limit or len(data)
    at_once = math.ceil(wanted / math.ceil(wanted / _SCANNED_AT_ONCE))
    for row, scan in enumerate(_scan_lazily(ordered, at_once)):
        if scan.digest in fitted_on:
            overlap += 1
        elif not (one_per_class and ordered.labels[row] in taken_classes):
            taken_classes.add(ordered.labels[row])
            rows.append(row)
            scans.append(scan)
        if len(rows) == limit:
            break
    if not rows:
        raise InputError(
            f"All {overlap} images of {data.source} are among the training images, so none is held "
            "out. Give other images to --data, or score these with --protocol hog-paper."
        )
    return ScannedImages.of(ordered.take(rows), scans), overlap


def _scan_lazily(images: ImageSet, at_once: int) -> Iterator[Scanned]:
    for batch in images.batches(at_once):
        yield from batch.scan()


def with_target_labels(data: ImageSet) -> ImageSet:
    """The data's own target classes, or else another class for each image, drawn from its id."""
    if data.target_labels is not None:
        return data
    if data.classes.count < 2:
        raise InputError(f"{data.source} has one class, so there is no other to aim for.")
    offsets = Draws.for_images(0, data.ids).fork("target").integers(data.classes.count - 1).numpy()
    return replace(data, target_labels=(data.labels + 1 + offsets) % data.classes.count)


def each_its_own_class(data: ImageSet) -> ImageSet:
    """For a study whose models only look for an image's original."""
    return data.with_labels(np.arange(len(data)), Classes(len(data), tuple(data.ids)))


def of_both(training: Classes, data: Classes) -> Classes:
    """A universal attack may be made from other classes than those that it is scored on."""
    if training.names and data.names:
        known = set(map(fold, training.names))
        added = [name for name in data.names if fold(name) not in known]
        return Classes.named([*training.names, *added]) if added else training
    if training.names or data.names:
        return training
    # A sample of ImageNet may lack its last classes, which is no reason to fine-tune its models.
    count, imagenet = max(training.count, data.count), imagenet_classes().count
    return Classes(imagenet if 0.9 * imagenet < count < imagenet else count)


def with_one_target(data: ImageSet) -> ImageSet:
    """The first image's target class for all, less the images that are of that class."""
    assert data.target_labels is not None
    rest = data.take(data.labels != (target := data.target_labels[0]))
    return replace(rest, target_labels=np.full(len(rest), target))


def examples_of(train: ScannedImages, data: ImageSet) -> ScannedImages:
    """A fair sample to make a universal attack from, with the data's one target class if any."""
    examples = train.take(fair_order(train.set.ids, train.set.labels)[:_MOST_EXAMPLES])
    aims = None if data.target_labels is None else np.full(len(examples), data.target_labels[0])
    return replace(examples, set=replace(examples.set, target_labels=aims))
