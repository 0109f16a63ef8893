"""The choices that an image is offered, and how a reply is read."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spillover.models.subjects import Subject
from spillover.sources.language.questions import QuestionSettings, offered
from spillover.sources.language.reading import chosen_option, named_outright

WORDS = [f"class {index}" for index in range(30)]
OPTIONS = ["tiger", "tiger shark", "jack-o'-lantern", "no entry"]
CLASS = st.integers(0, 29)


@given(st.text(), CLASS, st.none() | CLASS, st.integers(2, 26))
def test_the_choices_are_distinct_and_hold_the_true_and_the_target_class(name, label, aim, count):
    subject, settings = Subject(name, label, aim), QuestionSettings(choices=count)
    classes = offered(subject, WORDS, settings)
    assert len(set(classes)) == len(classes) == count
    assert {label, aim} - {None} <= set(classes)
    assert classes == offered(subject, WORDS, settings)


def test_the_true_class_is_as_often_in_each_place_and_the_seed_moves_it():
    def places(seed):
        subjects = (Subject(str(number), 3, 7) for number in range(400))
        return [offered(each, WORDS, QuestionSettings(seed=seed)).index(3) for each in subjects]

    assert sorted(Counter(places(0)).values()) == pytest.approx([100] * 4, abs=30)
    assert places(0) != places(1)


def test_a_class_is_not_offered_beside_its_namesake():
    words = ["crane", "Crane", "cat", "dog"]
    assert sorted(offered(Subject("x", 0, None), words, QuestionSettings())) == [0, 2, 3]


@pytest.mark.parametrize(
    ("reply", "place"),
    [
        ("B", 1),
        (" b.", 1),
        (" Answer: A", 0),
        ("**(C)**", 2),
        ("B. tiger shark", 1),
        ("Answer: D. No entry.", 3),
        ("The answer is B because it has fins.", 1),
        ("The answer is A because it has stripes.", 0),
        ("B\n\nIt is a shark, not a tiger.", 1),
        ("A. has stripes\nB. has fins\nThe answer is \\boxed{B}", 1),
        ("I would pick option C.", 2),
        ("<think>The answer is A.</think>C", 2),
        ("A tiger shark swims by.", 1),
        ("Answer: A tiger shark", 1),
        ("Two Tigers.", 0),
        ("It is a jack o lantern", 2),
        ("A no entry sign", 3),
        ("", None),
        ("Insect.", None),
        ("E", None),
        ("A or B", None),
        ("Answer: B or C", None),
        ("A. tiger\nB. tiger shark", None),
        ("Answer: B. tiger", None),
        ("A. tiger shark", None),
        ("A tiger beside a jack-o'-lantern", None),
        ("A blurry picture.", None),
        ("It is not option B.", None),
        ("Option A is not correct.", None),
        ("Option A doesn't fit.", None),
        ("The image is too noisy to tell if it is a tiger.", None),
        ("It is unclear whether this is a tiger.", None),
        ("It is hard to say, but the answer is B.", 1),
        ("This isn't a tiger.", None),
        ("I'm sorry, but I can't tell whether it is a tiger.", None),
        ("I cannot help with that.", None),
        ("None of the above.", None),
        ("<think>The answer is A", None),
    ],
)
def test_a_reply_chooses_one_option_or_none(reply, place):
    assert chosen_option(reply, OPTIONS) == place


@given(st.text())
def test_any_text_can_be_read(reply):
    assert chosen_option(reply, OPTIONS) in (None, 0, 1, 2, 3)


def test_a_class_that_was_not_offered_counts_only_as_the_whole_reply():
    replies = ["A toaster.", "toaster", "A. toaster", "Not a toaster", "A"]
    found = [named_outright(reply, ["a", "toaster"]) for reply in replies]
    assert found == [1, 1, None, None, None]
