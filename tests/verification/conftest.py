import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def pixels():
    """Mid-range, so that a change of up to 60 levels is never clipped."""
    return np.random.default_rng(0).integers(60, 196, (8, 10, 3), dtype=np.uint8)


@pytest.fixture
def save(tmp_path):
    """Write an image under the test's folder, where `clean/` and `adv/` are the two sides."""

    def write(name, image, **settings):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_image = isinstance(image, Image.Image)
        (image if is_image else Image.fromarray(image.astype(np.uint8))).save(path, **settings)
        return path

    return write
