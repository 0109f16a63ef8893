import numpy as np
import pytest

from spillover.data.imageset import ImageSet
from spillover.study.images import Images


@pytest.mark.parametrize("channel", range(3))
def test_images_are_grey_only_if_every_pixel_of_every_image_is(channel):
    pixels = np.random.default_rng(0).integers(0, 255, (3, 5, 6, 1), np.uint8).repeat(3, axis=3)
    assert Images.of(ImageSet.from_arrays(pixels)).resized((2, 2)).take([1]).grey
    pixels[2, 4, 5, channel] += 1
    images = ImageSet.from_arrays(pixels)
    assert [scan.grey for scan in images.scan()] == [True, True, False]
    assert not Images.of(images).resized((2, 2)).take([1]).grey
