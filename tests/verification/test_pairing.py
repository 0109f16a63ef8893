import pytest
from hypothesis import given
from hypothesis import strategies as st

import spillover as sp
from spillover.verification.pairing import Pairing, pair_by_name


@pytest.mark.parametrize(
    ("clean", "adversarial"),
    [
        (["cat/1", "dog/1"], ["cat/1", "dog/1"]),
        (["cat/1", "dog/1"], ["out/Cat/1", "out/dog/1"]),
        (["cat/a", "dog/b"], ["a", "B"]),
        (["a", "b.2"], ["a.JPEG", "images/b.2"]),
        (["a.jpg", "a.png"], ["a.jpg", "a.png"]),
        (["000000", "000010"], ["0", "10"]),
        (["1", "01"], ["1", "01"]),
    ],
)
def test_names_that_pair(clean, adversarial):
    assert pair_by_name(clean, adversarial[::-1]) == Pairing({0: 1, 1: 0}, [], [], [])


def test_nothing_is_guessed():
    found = pair_by_name(["cat/1", "dog/1", "a", "b"], ["1", "a.jpg", "a.png", "b_adv"])
    assert found == Pairing({}, [3], [3], [([0, 1], [0]), ([2], [1, 2])])


IDS = st.lists(st.from_regex(r"([xy]/){0,2}[aA01]{1,2}(\.png)?", fullmatch=True), unique=True)


@given(IDS.filter(bool), IDS)
def test_every_image_is_accounted_for_once(clean, adversarial):
    pairs, missing, extra, ambiguous = pair_by_name(clean, adversarial)
    left = [*pairs, *missing, *(row for rows, _ in ambiguous for row in rows)]
    right = [*pairs.values(), *extra, *(row for _, rows in ambiguous for row in rows)]
    assert (sorted(left), sorted(right)) == ([*range(len(clean))], [*range(len(adversarial))])
    assert all(adversarial[pairs[clean.index(n)]] == n for n in set(clean) & set(adversarial))


def test_a_runs_own_images_pair_whatever_their_ids(run, photos):
    names = ["ant/12:30", "ant/12?30", "ant/dot.", "bee/con", "bee/" + "é" * 100, "cat/a|b/c"]
    for name, file in zip(names, sorted(photos.rglob("*.png")), strict=False):
        (photos / name).parent.mkdir(exist_ok=True)
        file.rename(photos / f"{name}.png")
    images = run(allow_chance=True).folder.path / "images"
    assert sp.verify(photos, images, "8/255", quiet=True).counts == {"ok": 12}
