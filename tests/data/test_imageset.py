import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from spillover.data.classes import Classes
from spillover.data.digits import load_digits_split
from spillover.data.imageset import ImageSet
from spillover.data.loading import load_images
from spillover.support.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 6, 3), dtype=np.uint8)
LABELS = [2, 0, 1, 0]


def labelled(labels, **options):
    return ImageSet.from_arrays(np.zeros((len(labels), 2, 2), np.uint8), labels, **options)


@pytest.mark.parametrize(
    "pixels",
    [
        PIXELS,
        PIXELS.transpose(0, 3, 1, 2),
        PIXELS.astype(np.int64),
        (PIXELS - 0.4).astype(np.float32) / 255,
        (PIXELS / 255).astype(np.float16),
        list(PIXELS),
    ],
)
def test_arrays_in_any_layout(pixels):
    images = ImageSet.from_arrays(pixels, LABELS)
    assert np.array_equal(images.read(), PIXELS)
    assert (images.size, images.classes, images.ids[1]) == ((5, 6), Classes(3), "000001")


def test_grey_arrays_fill_three_channels():
    read = ImageSet.from_arrays(PIXELS[..., 0], LABELS).read()
    assert np.array_equal(read, PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pixels": PIXELS / 127.5 - 1}, "normalised"),
        ({"pixels": PIXELS * 1.0}, "divide them by 255"),
        ({"pixels": PIXELS * np.nan}, "from nan to nan"),
        ({"pixels": PIXELS.astype(np.uint16) * 257}, "Give uint8"),
        ({"pixels": PIXELS[..., :2]}, "shape"),
        ({"labels": [0, 1]}, "for 4 images"),
        ({"labels": [0, -1, 0, 0]}, "'-1' in row 1 of arrays is negative"),
        ({"labels": [0, 0.5, 0, 0]}, "whole number"),
        ({"class_names": ["a", "b"]}, "not one of the 2 named classes"),
        ({"ids": ["a", "b", "A", "c"]}, "used twice"),
        ({"ids": ["a", "b", "../c", "d"]}, "cannot be a file name"),
    ],
)
def test_bad_arrays(changes, message):
    with pytest.raises(InputError, match=message):
        ImageSet.from_arrays(**{"pixels": PIXELS, "labels": LABELS, **changes})


def test_numbers_are_indices_and_strings_are_names():
    assert labelled([0, 1], class_names=["1", "0"]).labels.tolist() == [0, 1]
    assert labelled(["0", "1"], class_names=["1", "0"]).labels.tolist() == [1, 0]


def test_take_keeps_everything_in_step_and_the_classes_whole():
    images = ImageSet.from_arrays(PIXELS, LABELS, ids="abcd", target_labels=[0, 1, 2, 4])
    some = pickle.loads(pickle.dumps(images.take([3, 2, 1]).take([2, 0])))
    assert (some.ids, some.labels.tolist()) == (["b", "d"], [0, 0])
    assert (some.target_labels.tolist(), some.classes.count) == ([1, 4], 5)
    assert np.array_equal(some.read(), PIXELS[[1, 3]])
    assert images.take(images.labels == 0).ids == ["b", "d"]
    assert images.take([]).read().shape == (0, 5, 6, 3)
    assert [batch.ids for batch in images.batches(3)] == [["a", "b", "c"], ["d"]]


def test_a_subset_pickles_without_the_other_images():
    images = ImageSet.from_arrays(np.zeros((500, 16, 16, 3), np.uint8), [0] * 500)
    assert len(pickle.dumps(images.take([7]))) < 2000


def test_scan_sees_the_picture_and_not_its_format_or_the_resize(tmp_path):
    (tmp_path / "cat").mkdir()
    for index, suffix in enumerate(["png", "bmp", "tiff", "ppm"]):
        Image.fromarray(PIXELS[index]).save(tmp_path / f"cat/{index}.{suffix}")
    scanned = list(load_images(tmp_path).resized((2, 2)).scan())
    assert scanned == list(ImageSet.from_arrays(PIXELS.transpose(0, 3, 1, 2), LABELS).scan())
    assert [image.size for image in scanned] == [(5, 6)] * 4
    reshaped = ImageSet.from_arrays(PIXELS.reshape(4, 6, 5, 3), LABELS).scan()
    assert len({image.digest for image in [*scanned, *reshaped]}) == 8


def test_with_classes_relabels_by_name_and_ignores_unused_classes():
    images = labelled([0, 2], class_names=["Dog", "unicorn", "cat"], target_labels=[2, 0])
    training = Classes.named(["ant", "cat", "dog"])
    moved = images.with_classes(training)
    assert (moved.labels.tolist(), moved.target_labels.tolist()) == ([2, 1], [1, 2])
    assert moved.classes == training
    assert labelled([2, 0]).with_classes(training).labels.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("labels", "training", "message"),
    [
        (["cat", "owl"], Classes.named(["cat", "dog"]), "'owl', which the training data lacks"),
        ([0, 2], Classes(2), "'2', which the training data lacks"),
        (["cat", "owl"], Classes(3), "cannot be paired"),
    ],
)
def test_with_classes_refuses_what_training_lacks(labels, training, message):
    with pytest.raises(InputError, match=message):
        labelled(labels).with_classes(training)


def test_digits_are_split_without_overlap_and_keep_their_labels():
    train, held_out = load_digits_split(16)
    assert (len(train), held_out.read().shape) == (1297, (500, 16, 16, 3))
    assert held_out.classes.names == tuple("0123456789")
    assert not set(train.scan()) & set(held_out.scan())
    means = np.array([train.take(train.labels == digit).read().mean(0) for digit in range(10)])
    nearest = ((held_out.read()[:, None] - means) ** 2).sum((2, 3, 4)).argmin(1)
    assert (nearest == held_out.labels).mean() > 0.8


def test_reading_data_does_not_import_torch():
    code = "import sys, spillover.data.loading; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
