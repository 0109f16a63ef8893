import numpy as np
import pytest

from spillover.data.loading import load_images
from spillover.support.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3), dtype=np.uint8)


def test_channels_first_with_names(tmp_path):
    first = PIXELS.transpose(0, 3, 1, 2)
    np.savez_compressed(tmp_path / "x.npz", images=first, labels=[2, 1], classes=[b"cat", b"dog"])
    images = load_images(tmp_path, label_base=1)
    assert (images.labels.tolist(), images.classes.names) == ([1, 0], ("cat", "dog"))
    assert np.array_equal(images.read(), PIXELS)


def test_splits(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, x_train=PIXELS, y_train=[0, 1], test_images=PIXELS[1:], test_labels=[[4]])
    assert load_images(path, split="train").labels.tolist() == [0, 1]
    assert load_images(path).labels.tolist() == [4]


def test_objects_are_never_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "x.npz", images=PIXELS, labels=np.array([Marker(), Marker()]))
    with pytest.raises(InputError, match="never unpickled"):
        load_images(tmp_path / "x.npz")
    assert not (tmp_path / "ran").exists()


def test_bad_archives(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, photos=PIXELS, kinds=[0, 1])
    with pytest.raises(InputError, match="holds the arrays photos"):
        load_images(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"x\.npz cannot be read"):
        load_images(path)
