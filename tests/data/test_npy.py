import numpy as np
import pytest

from spillover.data.loading import load_images
from spillover.support.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3), dtype=np.uint8)


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS.transpose(0, 3, 1, 2) / 255])
@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("images", "labels"),
        ("X", "y"),
        ("fog", "labels"),
        ("fog", "fog_labels"),
        ("v4_data", "v4_labels"),
        ("testX", "testY"),
    ],
)
def test_labels_are_found_beside_the_images(tmp_path, pixels, images, labels):
    np.save(tmp_path / images, pixels)
    np.save(tmp_path / labels, ["dog", "cat"])
    for path in (tmp_path, tmp_path / f"{images}.npy"):
        found = load_images(path)
        assert (found.labels.tolist(), found.classes.names) == ([1, 0], ("cat", "dog"))
        assert np.array_equal(found.read(), PIXELS)


def test_splits(tmp_path):
    arrays = {"x_train": PIXELS, "y_train": [0, 1], "x_test": PIXELS, "y_test": [3, 2]}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    assert load_images(tmp_path, split="train").labels.tolist() == [0, 1]
    assert load_images(tmp_path).labels.tolist() == [3, 2]


def test_images_alone_are_unlabelled_unless_labels_may_lie_beside_them(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, PIXELS)
    assert not load_images(tmp_path).labelled
    (tmp_path / "labels.txt").write_text("0\n1\n")
    with pytest.raises(InputError, match=r"labels\.txt"):
        load_images(path)
    np.save(tmp_path / "answers", [0, 1])
    with pytest.raises(InputError, match=r"answers\.npy may hold the labels"):
        load_images(path)


def test_objects_and_cut_files_are_refused(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.array([{}, None]))
    with pytest.raises(InputError, match="never unpickled"):
        load_images(path)
    np.save(path, PIXELS)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"x\.npy cannot be read"):
        load_images(path)
