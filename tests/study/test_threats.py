"""Patches and universal attacks, from crafting to `verify` and `audit`."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spillover as sp
import tiny
from attacks.tiny import batch, cnn
from driving import cell
from spillover.data.loading import load_images
from spillover.threats.patch import Patch

TRAIN = tiny.make_images(48, seed=1)


def box(change):
    """The top, left, height and width of what changed in an H×W×C image."""
    rows, columns = np.nonzero(change.any(2))
    return rows.min(), columns.min(), np.ptp(rows) + 1, np.ptp(columns) + 1


def changes(results, attack, photos):
    made, clean = results.images(attack), load_images(photos)
    return made.read().astype(int) - clean.take([clean.ids.index(i) for i in made.ids]).read()


@given(
    st.sampled_from(
        ["pgd", "strong-10", "vni:samples=2", "apgd:steps=4", "square:queries=9", "ila:site=3"]
    ),
    st.integers(8, 20),
    st.floats(0.03, 0.9),
    st.booleans(),
)
def test_only_one_square_within_the_area_changes(attack, width, share, grey):
    images, labels = batch(2, (12, width))
    images = images[:, :1] if grey else images
    found = sp.craft(cnn(), images, labels, attack, patch=share)
    for change in (found - images).permute(0, 2, 3, 1).numpy():
        assert max(box(abs(change) > 1e-9)[2:]) ** 2 <= share * 12 * width
        assert 0 < Patch.size(change) <= share
    assert 0 <= found.min() <= found.max() <= 1


def test_the_control_is_a_random_patch_in_the_same_place(run, photos):
    attacks = ["pgd", "autoattack:fab=false,steps=3,queries=5"]
    results = run(eps=[], patch="25%", attacks=attacks)
    noise = [box(change) for change in changes(results, "noise", photos)]
    assert {place[2:] for place in noise} == {(8, 8)}
    assert len(set(noise)) > 6
    for attack in attacks:
        assert [box(change) for change in changes(results, attack, photos)] == noise
    rates = [cell(results, attack=name, target="second").success_rate for name in ("pgd", "noise")]
    assert rates[0] == 1 > rates[1]
    assert r"at area = 25\%" in results.latex()

    folder = results.images("pgd").source
    assert sp.verify(photos, folder, patch=0.25, quiet=True).passed
    smaller = sp.verify(photos, folder, patch=0.2, targets=tiny.second, quiet=True)
    assert not smaller.passed
    assert "covers 25.00% of the image" in str(smaller)


@pytest.mark.parametrize("budget", [{}, {"eps": [], "patch": 0.25}, {"norm": "l2", "eps": [1.5]}])
def test_a_universal_change_is_one_and_made_from_other_images(run, photos, budget):
    settings = {
        "universal": True,
        "train": TRAIN,
        "targeted": True,
        "attacks": ["ni-fgsm"],
        "shard": 3,
    }
    results = run(**settings | {"eps": ["24/255"]} | budget)
    made, found = results.images("ni-fgsm"), changes(results, "ni-fgsm", photos)
    assert len(set(made.target_labels)) == 1
    assert made.target_labels[0] not in made.labels
    if "patch" in budget:
        places = [box(change) for change in found]
        found = np.array(
            [x[t : t + 8, u : u + 8] for x, (t, u, *_) in zip(made.read(), places, strict=True)]
        )
        assert len(set(places)) > 1
    assert (abs(found - found[0]) <= 1).mean() > 0.99
    row = cell(results, attack="ni-fgsm", target="second")
    assert row.gradient_passes == 10
    # A model that matches one template has no patch that works in every place.
    assert row.success_rate == 1 or "patch" in budget

    fewer = run("fewer", limit=2, **settings | {"eps": ["24/255"]} | budget)
    assert np.array_equal(fewer.images("ni-fgsm").read(), made.read()[:2])


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"patch": 0.1}, "takes the place of --eps"),
        ({"eps": [], "patch": 5}, "such as 0.05 or 5%"),
        ({"eps": [], "patch": 0.001}, "less than one of"),
        ({"eps": [], "patch": 0.1, "attacks": ["autoattack"]}, "fab=false"),
        ({"universal": True}, "Name others with --train"),
        ({"universal": True, "train": TRAIN, "attacks": ["apgd"]}, "cannot be universal"),
        ({"universal": True, "train": tiny.make_images(12)}, "among the training images"),
    ],
)
def test_what_cannot_be_done_is_refused(run, changed, cause):
    with pytest.raises(sp.InputError, match=cause):
        run(**changed)


@pytest.mark.parametrize("threat", [{"patch": 0.25}, {"universal": True, "eps": ["32/255"]}])
def test_an_audit_takes_them(tmp_path, threat):
    options = {"surrogates": [tiny.first], "defences": ["jpeg"], "fail_above": 0.2, "quiet": True}
    results = sp.audit(
        tiny.second, tiny.make_images(48), tmp_path, train=TRAIN, **options, **threat
    )
    assert results.verdict.gate == "fail"
    assert "white-box" in set(results.exposure.attacker)


def test_a_universal_attack_may_be_made_from_fewer_classes(run, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 12, seed=1)
    shutil.rmtree(train / "cat")
    pixels, labels = TRAIN
    numbered = {"data": tiny.make_images(12), "train": (pixels[labels < 2], labels[labels < 2])}
    for name, data in {"named": {"train": train}, "numbered": numbered}.items():
        assert (
            cell(run(name, universal=True, **data), attack="clean", target="second").n_correct == 12
        )
