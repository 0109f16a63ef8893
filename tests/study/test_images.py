import numpy as np
import pytest

import tiny
from driving import write_times
from spillover.data.imageset import ImageSet
from spillover.data.sampling import fair_order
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


@pytest.mark.parametrize("list_is_lost", [False, True])
def test_a_folder_keeps_the_images_that_another_rule_chose(run, monkeypatch, list_is_lost):
    def ids(results):
        return results.folder.read_images().id.tolist()

    fair = ids(run("fresh"))
    with monkeypatch.context() as patch:
        patch.setattr("spillover.data.imageset.fair_order", lambda *data: fair_order(*data)[::-1])
        folder = run(limit=5).folder
    held, written = fair[::-1][:5], write_times(folder.path)
    if list_is_lost:
        folder.images_file.unlink()
    assert ids(run(limit=5)) == held
    assert ids(run(limit=8)) == held + fair[:3]
    assert written.items() < write_times(folder.path).items()


def test_nearly_black_images_are_named(run):
    pixels, labels = tiny.make_images(6)
    assert not run("bright", data=(pixels, labels)).manifest.notes
    pixels[4] //= 16
    pixels[4, 0, 0] = 255
    assert "1 of 6 images, such as 000004" in run(data=(pixels, labels)).manifest.notes[0]
