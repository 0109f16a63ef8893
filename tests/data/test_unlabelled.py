import pytest

from spillover.data.classes import Classes
from spillover.data.loading import load_images
from spillover.support.errors import InputError


@pytest.mark.parametrize("folder", ["", "images/", "set/test/"])
def test_a_folder_of_images_alone_is_unlabelled(make, folder):
    root = make(f"{folder}b.png", f"{folder}a.JPG")
    for stray in ["README.txt", "LICENSE", "Thumbs.db", ".DS_Store"]:
        (root / stray).write_bytes(b"\xff")
    images = load_images(root)
    assert (images.labelled, images.ids, len(images.head(1))) == (False, ["a", "b"], 1)
    assert images.read()[:, 0, 0, 0].tolist() == [20, 10]


def test_labels_can_be_added(make):
    images = load_images(make("a.png", "b.png"))
    labelled = images.with_labels([2, 0], Classes(3))
    assert (labelled.labelled, labelled.labels.tolist()) == (True, [2, 0])
    assert not images.take([0]).labelled
    for labels in ([3, 0], [-1, 0], [0.5, 0], [0]):
        with pytest.raises(InputError, match="labels for"):
            images.with_labels(labels, Classes(3))
    with pytest.raises(InputError, match="have no labels"):
        images.with_classes(Classes(3))


@pytest.mark.parametrize("folder", ["", "images/", "test/", "photos/"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", b""),
        ("table.csv", b"picture,kind\na,0\n"),
        ("val.txt", "a.png 0\n".encode("utf-16")),
        ("list.txt", b"3\n"),
        ("sheet.xlsx", b"PK"),
        ("meta.json", b"{}"),
        ("y.npy", b""),
        ("labels", b"a.png 0\n"),
    ],
)
def test_labels_that_cannot_be_read_are_never_passed_over(make, folder, name, content):
    root = make(f"{folder}a.png")
    (root / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        load_images(root)
