import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spillover.data.imageset import ImageSet
from spillover.data.loading import load_images

RANDOM = np.random.RandomState(0)
SORTED = np.arange(600) // 60
UNEVEN = np.repeat([0, 1, 2], [900, 80, 20])
ORDERS = {
    "sorted": SORTED,
    "one row appended": np.roll(SORTED, -1),
    "a few misfiled": np.where(RANDOM.rand(600) < 0.1, RANDOM.permutation(SORTED), SORTED),
    "loosely sorted": SORTED[np.argsort(SORTED + RANDOM.normal(0, 3, 600))],
    "in blocks": np.arange(600) // 5 % 10,
    "two files joined": np.tile(SORTED, 2),
    "two shuffled files": np.r_[RANDOM.choice(5, 300) * 2, RANDOM.choice(5, 300) * 2 + 1],
    "one block first": np.r_[[3] * 12, RANDOM.permutation(SORTED)],
    "a class added later": np.r_[RANDOM.permutation(SORTED), [10] * 30],
    "uneven": UNEVEN,
    "uneven, rare first": np.roll(UNEVEN[::-1], 1),
    "small": np.roll(np.arange(12) // 4, -1),
}


def images_of(labels, **options):
    return ImageSet.from_arrays(np.zeros((len(labels), 1, 1), np.uint8), labels, **options)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("limit", [3, 10, 50, 200])
def test_a_sample_has_the_class_shares_of_the_data(order, limit):
    labels = ORDERS[order]
    sample = images_of(labels).head(limit)
    due = np.bincount(labels) / len(labels) * len(sample)
    assert len(sample) == min(limit, len(labels))
    assert np.abs(np.bincount(sample.labels, minlength=len(due)) - due).max() < 2


@pytest.mark.parametrize(
    "labels", [np.arange(1000), np.arange(2000) // 2, np.arange(2000) % 1000, np.r_[1:1000, 0]]
)
def test_a_sample_of_many_sorted_classes_comes_from_all_over(labels):
    assert np.bincount(images_of(labels).head(100).labels // 250, minlength=4).min() > 12


def test_a_sample_comes_from_all_over_each_class():
    rows = np.array(images_of(np.arange(1000) // 500).head(100).ids, int)
    assert np.bincount(rows // 250, minlength=4).min() > 12


def test_unlabelled_images_are_not_taken_by_name(make):
    folder = make(*(f"{kind}.{n}.png" for kind in ("cat", "dog") for n in range(60)))
    assert 12 <= sum(name.startswith("cat") for name in load_images(folder).head(40).ids) <= 28


def test_mixed_classes_in_sorted_folders_are_taken_from_each_folder():
    ids = [f"{time}/{n}" for time in ("day", "night") for n in range(200)]
    sample = images_of(np.arange(400) % 4, ids=ids).head(60)
    assert 20 <= sum(name.startswith("day") for name in sample.ids) <= 40


@pytest.mark.parametrize("labels", [SORTED, UNEVEN, np.arange(1000) // 2, np.arange(1000)])
def test_shuffled_data_gives_its_first_images(labels):
    for seed in range(10):
        images = images_of(np.random.RandomState(seed).permutation(labels))
        assert images.head(50).ids == images.ids[:50]


def test_classes_that_take_turns_give_their_first_images():
    images = images_of(np.arange(600) % 10)
    assert images.head(50).ids == images.ids[:50]


@pytest.mark.parametrize("name", ["nips2017", "cifar10"])
def test_the_fields_data_keeps_its_order(real_data, name):
    images = load_images(real_data / name)
    assert images.head(len(images)).ids == images.ids


def test_adding_an_image_barely_changes_the_sample():
    before, after = (set(images_of(y).head(100).ids) for y in (SORTED, np.r_[SORTED, 0]))
    assert len(before - after) <= 1


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.booleans(), st.integers(0, 40))
def test_a_larger_sample_extends_a_smaller_one(labels, grouped, n):
    images = images_of(sorted(labels) if grouped else labels)
    assert images.head(n).ids == images.head(n + 1).ids[:n]
    assert sorted(images.head(len(images)).ids) == images.ids
