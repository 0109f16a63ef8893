"""Dividing one set of images into a training set and a held-out one."""

import numpy as np

from spillover.data.imageset import ImageSet
from spillover.data.sampling import shuffled_classes
from spillover.support.errors import InputError


def stratified_split(images: ImageSet, test_share: float = 0.3) -> tuple[ImageSet, ImageSet]:
    """Training and test images, chosen in each class by a hash of their ids and kept in order.

    A class of two or more images is on both sides. A class of one goes to training.
    """
    if not 0 < test_share < 1:
        raise InputError(f"The share of test images must be between 0 and 1, not {test_share}.")
    images.require_labels("split by class")
    is_test = np.zeros(len(images), bool)
    for rows in shuffled_classes(images.ids, images.labels):
        is_test[rows[: min(max(round(test_share * len(rows)), 1), len(rows) - 1)]] = True
    if not is_test.any():
        raise InputError(
            f"No class in {images.source} has two images, so none can be held out. Add images, or "
            "give training images with --train."
        )
    return images.take(~is_test), images.take(is_test)
