"""What is stored about the data shows no more of the disk than the user typed."""

import numpy as np
import pytest

from spillover.data import loading
from spillover.data.loading import load_images


@pytest.mark.parametrize(
    ("given", "source"),
    [
        ("photos", "photos/test"),
        ("../work/photos/test/", "../work/photos/test"),
        ("~/work/photos", "~/work/photos/test"),
        ("listed", "listed/labels.csv"),
        ("a.npz", "a.npz"),
        ("cifar10", "cifar10"),
    ],
)
def test_the_source_is_the_path_as_given(make, monkeypatch, given, source):
    home = make("work/photos/test/cat/a.png", "work/listed/a.png")
    (home / "work/listed/labels.csv").write_text("a.png,0")
    np.savez(home / "work/a.npz", np.zeros((1, 2, 2), np.uint8))
    monkeypatch.setitem(
        loading.NAMED, "cifar10", lambda *_: loading.load_images(home / "work/a.npz")
    )
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home / "work")
    images = load_images(given)
    monkeypatch.chdir(home)
    assert (images.source, len(images.read())) == (source, 1)


def test_ids_do_not_show_the_absolute_paths_in_a_table(make):
    home = make("far/cat/a.png", "far/dog/a.png")
    (home / "a/b").mkdir(parents=True)
    (home / "a/b/list.csv").write_text(f"{home}/far/cat/a.png,0\n{home}/far/dog/a.png,1")
    assert load_images(home / "a/b/list.csv").ids == ["cat/a", "dog/a"]
