import numpy as np
import pytest

from spillover.data.imageset import ImageSet
from spillover.data.scanned import ScannedImages
from spillover.sources.size import choose_size
from spillover.support.errors import InputError


@pytest.mark.parametrize("channel", range(3))
def test_images_are_grey_only_if_every_pixel_of_every_image_is(channel):
    pixels = np.random.default_rng(0).integers(0, 255, (3, 5, 6, 1), np.uint8).repeat(3, axis=3)
    assert ScannedImages.of(ImageSet.from_arrays(pixels)).resized((2, 2)).take([1]).grey
    pixels[2, 4, 5, channel] += 1
    images = ImageSet.from_arrays(pixels)
    assert [scan.grey for scan in images.scan()] == [True, True, False]
    assert not ScannedImages.of(images).resized((2, 2)).take([1]).grey


def test_the_images_own_size_has_the_limit_of_an_asked_one():
    with pytest.raises(InputError, match=r"8,900×8,900, above the limit of 16,777,216 .* --size"):
        choose_size(None, {(8900, 8900)}, None)
    assert choose_size(None, {(8900, 8900)}, (224, 224)) == (224, 224)
    assert choose_size(64, {(8900, 8900)}, None) == (64, 64)
    assert choose_size(None, {(4096, 4096)}, None) == (4096, 4096)
