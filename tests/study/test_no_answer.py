"""An image that gets no answer is counted apart, and is never an attack's success."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import spillover as sp
import tiny
from driving import cell
from spillover.data.classes import Classes
from spillover.defences.catalogue import parse_defence
from spillover.models.black_box import BlackBox
from spillover.models.classifier import to_images
from spillover.models.classifiers import FunctionClassifier
from spillover.models.non_classes import NO_ANSWER
from spillover.support.randomness import Draws

PIXELS, LABELS = tiny.make_images(6)
FAILURES = [
    *[(tiny.indices, blank) for blank in (None, -1, np.nan, "timeout", 3, 503, False)],
    *[(tiny.names, blank) for blank in (None, "", "I cannot help with that.", -1, np.nan)],
    *[(tiny.scores, blank) for blank in (None, [], np.nan, "error", [None] * 3)],
    *[(tiny.scores, [value] * 3) for value in (np.nan, np.inf, -np.inf, 0.0)],
]


def classifier(function, chunk=None):
    return FunctionClassifier(BlackBox(function), Classes.named(tiny.NAMES), (16, 16), chunk)


def failing(function, blank, fails):
    def service(pixels):
        answers = zip(function(pixels), pixels, strict=True)
        return [blank if fails(image) else answer for answer, image in answers]

    return service


@pytest.mark.parametrize(("function", "blank"), FAILURES)
@given(lost=st.sets(st.integers(0, 5)), chunk=st.integers(1, 6))
def test_every_way_of_failing_is_no_answer(function, blank, lost, chunk):
    lost_images = {PIXELS[row].tobytes() for row in lost}
    model = classifier(failing(function, blank, lambda im: im.tobytes() in lost_images), chunk)
    expected = [NO_ANSWER if row in lost else label for row, label in enumerate(LABELS)]
    assert list(model.predict(PIXELS)) == expected
    unanswered = model.logits(to_images(PIXELS)).isnan().all(1)
    assert set(unanswered.nonzero()[:, 0].tolist()) == lost


def test_a_class_that_the_data_lacks_is_still_an_answer():
    replies = ["goldfish", "n01443537", "Bee", "503", "dunno", None]
    assert list(classifier(lambda _: replies).predict(PIXELS)) == [3, 3, 1, *[NO_ANSWER] * 3]
    numbered = FunctionClassifier(BlackBox(lambda _: [7, None] * 3), Classes(3), (16, 16))
    assert list(numbered.predict(PIXELS)) == [3, NO_ANSWER] * 3
    assert set(classifier(lambda _: np.eye(1000)[[7] * 6]).predict(PIXELS)) == {7}


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([True, False, None], [1, 0, NO_ANSWER]),
        (np.array([True, False, True]), [1, 0, 1]),
        ([1, False, 0], [1, NO_ANSWER, 0]),
    ],
)
def test_true_and_false_are_two_classes_unless_numbers_come_too(replies, expected):
    model = FunctionClassifier(BlackBox(lambda _: replies), Classes(2), (16, 16))
    assert list(model.predict(PIXELS[:3])) == expected


@pytest.mark.parametrize("defence", ["randp:passes=3", "smoothing:copies=11", "nips-r3", "jpeg"])
def test_no_defence_makes_a_class_of_no_answer(defence):
    found = parse_defence(defence).predict(
        classifier(lambda _: None), PIXELS, Draws.for_images(0, range(6))
    )
    assert set(found) == {NO_ANSWER}


def test_rates_rest_on_the_answered_images_and_a_rerun_asks_again(run, tmp_path):
    def fails(image):
        return (tmp_path / "busy").exists() and image.sum() % 3 == 0

    (tmp_path / "busy").touch()
    targets = {"flaky": failing(tiny.indices, None, fails), "sound": tiny.indices}
    results = run(targets=targets)
    answers = results.predictions.pivot(index="id", columns=["target", "attack"])["prediction"]
    kept = (answers["flaky"][["clean", "pgd:steps=4"]] != NO_ANSWER).all(axis=1)
    sound = answers["sound"][kept]
    row = cell(results, attack="pgd:steps=4", target="flaky")
    assert 0 < row.n == kept.sum() < 12
    assert row.no_answers == (answers["flaky", "pgd:steps=4"] == NO_ANSWER).sum() > 0
    assert row.successes == (sound["clean"] != sound["pgd:steps=4"]).sum()
    (tmp_path / "busy").unlink()
    assert not run(targets=targets).table.no_answers.any()


def test_scores_are_found_though_the_first_image_gets_none(run):
    first = tiny.make_images(12)[0][0]
    service = failing(tiny.scores, None, lambda image: np.array_equal(image, first))
    results = run(surrogates=[service], attacks=["square:queries=2"], targets=[])
    assert cell(results, attack="clean").no_answers == 1


def test_a_model_that_never_answers_fails(run):
    with pytest.raises(sp.ModelError, match="silent failed: it gave no answer"):
        run(targets={"silent": lambda _: None}, allow_chance=True)


def test_a_query_without_an_answer_does_not_end_the_search():
    class Patchy(torch.nn.Module):
        def forward(self, images):
            lost = (images * 255).round().sum((1, 2, 3)) % 3 == 0
            return tiny.second(images).where(~lost[:, None], -torch.inf)

    images = to_images(PIXELS).mul(255).round().byte()
    crafted = sp.craft(Patchy(), images, LABELS, "square:queries=300", eps="24/255")
    scores = Patchy()(crafted / 255)
    assert scores.isfinite().all()
    assert (scores.argmax(1).numpy() != LABELS).all()


def test_verify_counts_no_answer_apart():
    changed = PIXELS ^ 1
    lost = {image.tobytes() for image in changed[:2]}
    target = failing(tiny.indices, None, lambda image: image.tobytes() in lost)
    for clean in ((PIXELS, LABELS), PIXELS):
        scores = sp.verify(clean, changed, "1/255", targets=[target], quiet=True).scores
        row = scores.set_index("images").loc["submitted"]
        assert (row.n, row.no_answers, row.success_rate) == (4, 2, 0)
