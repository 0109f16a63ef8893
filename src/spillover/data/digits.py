"""The handwritten digits that come with scikit-learn, for a demo that downloads nothing."""

import numpy as np
from PIL import Image

from spillover.data.imageset import ImageSet

_HELD_OUT = 500
_DARKEST_INK = 16


def load_digits_split(size: int = 32) -> tuple[ImageSet, ImageSet]:
    """1,297 training digits and 500 held-out ones, enlarged from 8×8 to `size`×`size`."""
    # scikit-learn takes a second to import, and nothing else here needs it.
    from sklearn.datasets import load_digits

    digits = load_digits()
    enlarged = [
        np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC))
        for image in digits.images.astype(np.float32) / _DARKEST_INK
    ]
    images = ImageSet.from_arrays(
        np.clip(enlarged, 0, 1),
        digits.target,
        class_names=digits.target_names,
        source="scikit-learn digits",
    )
    # The legacy generator's stream is frozen, so the split is the same in every NumPy release.
    order = np.random.RandomState(0).permutation(len(images))
    return images.take(order[_HELD_OUT:]), images.take(order[:_HELD_OUT])
