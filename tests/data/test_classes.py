import pytest
from hypothesis import given
from hypothesis import strategies as st

from spillover.data.classes import Classes, match_classes
from spillover.support.errors import InputError

MODEL = Classes(
    4,
    ("tench, Tinca tinca", "great white shark", "crane", "crane, derrick"),
    ("n00000001", "n00000002", "n00000003", "n00000004"),
)


def named(*names):
    return Classes.named(names)


def match(data, model, can_train=False):
    found = match_classes(data, model, can_train=can_train, model_name="net")
    return None if found is None else found.tolist()


@pytest.mark.parametrize("can_train", [False, True])
@pytest.mark.parametrize(
    ("data", "model", "expected"),
    [
        (named("n00000002", "n00000004"), MODEL, [1, 3]),
        (named("Great_White-Shark", "tinca tinca"), MODEL, [1, 0]),
        (named("derrick", "tench"), MODEL, [3, 0]),
        (named("cafe\u0301", "tea"), named("tea", "Caf\u00e9"), [1, 0]),
        (named("A", "a"), named("a", "A"), [1, 0]),
        (named("cat", "doggy", "owl"), named("cat", "dog", "owl"), [0, 1, 2]),
        (named("cat", "dog"), Classes(2), [0, 1]),
        (Classes(4), MODEL, [0, 1, 2, 3]),
        (Classes(3), named("2", "0", "1"), [1, 2, 0]),
    ],
)
def test_matches(data, model, expected, can_train):
    assert match(data, model, can_train) == expected


@pytest.mark.parametrize("model", [MODEL, Classes(4)])
def test_fewer_numbered_classes_are_a_subset_unless_there_is_training_data(model):
    assert match(Classes(2), model) == [0, 1]
    assert match(Classes(2), model, can_train=True) is None


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        (named("cat", "doggy", "owl"), named("owl", "dog", "cat"), "'doggy' does not match"),
        (named("crane", "tench"), MODEL, "'crane' does not match exactly one"),
        (named("n00000002", "n00000009"), MODEL, "n00000009"),
        (named("n00000002", "n00000004"), Classes(1000), "which of its 1000 outputs"),
        (Classes(5), MODEL, "--label-base 1"),
        (Classes(9), MODEL, r"up to 8, outside the 4 classes of net \(0 to 3\). Correct"),
        (named("a", "b", "c"), Classes(2), "3 classes and net has only 2"),
    ],
)
def test_classes_that_differ_are_fine_tuned_or_refused(data, model, message):
    assert match(data, model, can_train=True) is None
    with pytest.raises(InputError, match=message):
        match(data, model)


@given(st.lists(st.integers(0, 29), min_size=1, unique=True))
def test_any_subset_in_any_order_is_found_by_name(indices):
    model = named(*(f"kind {index}, synonym {index}" for index in range(30)))
    assert match(named(*(f"Kind_{index}" for index in indices)), model) == indices
