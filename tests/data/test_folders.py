import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spillover.data.classes import Classes
from spillover.data.files import ids_of
from spillover.data.loading import load_images
from spillover.support.errors import InputError


def levels(images):
    return images.read()[:, 0, 0, 0].tolist()


def test_class_folders_lose_nothing_and_skip_stray_files(make):
    root = make("dog/a.PNG", "dog/a.jpg", "cat/a.png", "cat/deep/e\u0301.png", "cat/bare")
    for stray in [".DS_Store", "README.txt", "cat/._a.png", "cat/Thumbs.db", "logs/1.log"]:
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_bytes(b"\0\5\xff")
    (root / "cow").mkdir()
    images = load_images(root)
    assert images.ids == ["cat/a", "cat/bare", "cat/deep/\u00e9", "dog/a.PNG", "dog/a.jpg"]
    assert levels(images) == [30, 50, 40, 10, 20]
    assert images.labels.tolist() == [0, 0, 0, 2, 2]
    assert images.classes == Classes(3, ("cat", "cow", "dog"))
    assert sorted(images.head(2).labels) == [0, 2]


def test_numbered_folders_are_indices(make):
    root = make("10/a.png", "2/a.png")
    images = load_images(root)
    assert (images.labels.tolist(), levels(images), images.classes) == (
        [2, 10],
        [20, 10],
        Classes(11),
    )
    assert load_images(root, label_base=1).labels.tolist() == [1, 9]


def test_wordnet_folders(make):
    root = make("n02085936/a.JPEG", "n01491361/a.JPEG")
    assert load_images(root).classes.wordnet_ids == ("n01491361", "n02085936")
    with pytest.raises(InputError, match="applies to numbered classes"):
        load_images(root, label_base=1)


def test_split_folders_inside_a_wrapper(make):
    root = make("set/train/cat/a.png", "set/val/cat/a.png", "set/unlabelled/a.png")
    assert (levels(load_images(root, split="train")), levels(load_images(root))) == ([10], [20])


def test_a_class_may_be_called_train(make):
    images = load_images(make("bus/a.png", "train/a.png"), split="train")
    assert images.classes.names == ("bus", "train")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images"),
        (["cat/a.png", "b.png"], r"b\.png has no label"),
    ],
)
def test_images_without_labels(make, names, message):
    with pytest.raises(InputError, match=message):
        load_images(make(*names))


def test_paths_that_are_not_data(make):
    root = make("a.png")
    with pytest.raises(InputError, match="does not exist"):
        load_images(root / "nowhere")
    with pytest.raises(InputError, match="not a kind of data"):
        load_images(root / "a.png")


def test_files_are_read_late_from_absolute_paths_and_bad_ones_are_named(make, monkeypatch):
    root = make("cat/a.png", "cat/b.png")
    (root / "cat/c.heic").write_bytes(b"\0\0\0\x18ftypheic")
    monkeypatch.chdir(root)
    images = load_images(".")
    monkeypatch.chdir(root / "cat")
    (root / "cat/b.png").unlink()
    assert levels(images.take([0])) == [10]
    with pytest.raises(InputError, match=r"b\.png is missing"):
        list(images.scan())
    with pytest.raises(InputError, match=r"c\.heic is corrupt, or is in none of the formats"):
        images.take([2]).read()


def test_mixed_sizes_need_a_size(make):
    root = make("cat/a.png")
    Image.new("L", (9, 7), 99).save(root / "cat/b.png")
    with pytest.raises(InputError, match="cat/b differs in size"):
        load_images(root).read()
    expected = np.broadcast_to(np.reshape([10, 99], (2, 1, 1, 1)), (2, 3, 5, 3))
    assert np.array_equal(load_images(root).resized((3, 5)).read(), expected)


STEMS = st.sampled_from(["a", "A", "a.png", "../a", "\u00e9", "e\u0301", "\udce9", "\udce8"])


@given(st.sets(st.tuples(STEMS, st.sampled_from([".png", ".PNG", ".jpg"])).map("".join)))
def test_ids_are_distinct_file_names(names):
    ids = ids_of(sorted(names))
    assert len({name.casefold().encode() for name in ids}) == len(names)
    assert not any(".." in name for name in ids)


def test_real_imagenet_folders(real_data):
    images = load_images(real_data / "imagenet-jpeg")
    assert (images.ids[0], images.classes.wordnet_ids[0]) == ("n01491361/tiger_shark", "n01491361")
    assert images.resized((32, 32)).read().shape == (42, 32, 32, 3)
