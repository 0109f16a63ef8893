import shutil

import spillover as sp
import tiny
from driving import PLUGIN, cell, saved_images
from spillover.support.specs import split_members

PAIR = f"{PLUGIN}:first+{PLUGIN}:second"
UNLIKE = """
import torch
import tiny
from spillover.data.classes import Classes
from spillover.models.network import Network

matcher = tiny.Matcher(2)
matcher.head.weight.data = torch.cat([torch.zeros(1, 3), torch.eye(3).flip(0)])
wider = Network(matcher, classes=Classes.named(["dog", *tiny.NAMES[::-1]]))
"""


def test_members_are_white_box_and_each_costs_a_pass(run):
    results = run(surrogates=[PAIR], targets={"second": tiny.second, "third": tiny.third})
    rows = results.table.query("attack == 'pgd:steps=4'").set_index("target")
    assert rows.white_box.to_dict() == {PAIR: True, "second": True, "third": False}
    assert set(rows.gradient_passes) == {8}

    live = run("live", surrogates={PAIR: sp.load_model(PAIR)})
    assert cell(live, attack="pgd:steps=4", target="second").white_box
    assert saved_images(live.folder.path) == saved_images(results.folder.path)


def test_members_are_trained_like_any_surrogate(run, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 30, seed=1)
    joined = "small-cnn:epochs=1+hog-linear-svm:cell=4"
    results = run(surrogates=[joined], train=train, allow_chance=True)
    assert cell(results, attack="pgd:steps=4", target=joined).gradient_passes == 8


def test_passes_gives_every_attack_the_same_cost(run):
    results = run(surrogates=[PAIR, f"{PLUGIN}:third"], attacks=["bim", "sim"], passes=20)
    assert set(results.table.query("surrogate != ''").gradient_passes) == {20}


def test_unlike_members_meet_in_the_datas_classes(run, tmp_path):
    """One has the classes in reverse, after one that the data lacks."""
    (tmp_path / "unlike.py").write_text(UNLIKE)
    joined = f"{PLUGIN}:first+{tmp_path / 'unlike.py'}:wider"
    results = run(surrogates=[joined], attacks=["pgd:steps=4", "cwa:steps=2", "embedding:steps=4"])
    rows = results.table.query("target == @joined and surrogate == @joined").set_index("attack")
    assert set(rows.gradient_passes) == {8}
    assert rows.success_rate["pgd:steps=4"] > 0.9
    assert rows.success_rate["cwa:steps=2"] > 0


def test_a_plus_in_a_path_joins_nothing(tmp_path):
    (tmp_path / "c++").mkdir()
    spec = f"{shutil.copy(PLUGIN, tmp_path / 'c++')}:first"
    assert split_members(spec) == [spec]
    assert split_members(f"resnet18:size=64+{spec}+vgg16") == ["resnet18:size=64", spec, "vgg16"]
