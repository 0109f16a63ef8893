"""The presets of the HOG paper, against the settings in its text and its published code."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import spillover as sp
from spillover.attacks.catalogue import parse_attack
from spillover.sources.catalogue import parse_source
from spillover.study.settings.files import load_study

# Table II: pixels a cell, orientations, cells a block, dimensions. C8 is C1 at 8/255.
TABLE_II = {
    "C1": (8, 6, 1, 384),
    "C2": (6, 6, 1, 600),
    "C3": (10, 6, 1, 216),
    "C4": (8, 6, 2, 1176),
    "C5": (8, 6, 3, 1944),
    "C6": (8, 9, 1, 576),
    "C7": (8, 3, 1, 192),
}
CLASSIFIERS = ["knn", "tree", "linear-svm", "rbf-svm", "mlp"]
each_preset = pytest.mark.parametrize(
    "name", ["hog-paper", "hog-heldout", "hog-paper-quick", "hog-heldout-quick"]
)


@each_preset
def test_every_classifier_meets_the_configurations_of_table_2(name):
    targets = load_study(name).named_targets
    configurations = ["C1", "C4", "C5"] if name.endswith("quick") else TABLE_II
    # In this order, the classifiers of one configuration share its features.
    assert list(targets)[1:] == [f"{kind}-{c}" for c in configurations for kind in CLASSIFIERS]
    for target, spec in list(targets.items())[1:]:
        kind, _, configuration = target.rpartition("-")
        source = parse_source(spec)
        hog = source.pipeline.hog()
        dimensions = hog.transform(np.zeros((1, 64, 64, 3), np.uint8)).shape[1]
        assert source.name == f"hog-{kind}"
        assert (hog.cell, hog.orientations, hog.block, dimensions) == TABLE_II[configuration]


@each_preset
def test_protocol_attacks_and_solvers(name):
    study, published = load_study(name), "paper" in name
    assert study.protocol == ("hog-paper" if published else "held-out")
    assert (study.data, study.train, study.size) == ("cifar10", "cifar10", 64)
    assert study.budgets == [4 / 255, 8 / 255]
    assert "shuffled" in study.controls
    assert list(study.named_attacks) == ["fgsm", "pgd"]
    schedule = parse_attack(study.named_attacks["pgd"]).schedule
    assert (schedule.steps, schedule.step_size(4 / 255)) == pytest.approx((10, 2 / 255))
    for configuration in ("C1", "C5"):
        knn, tree, linear, kernel, mlp = (
            parse_source(study.models[f"{kind}-{configuration}"]).pipeline for kind in CLASSIFIERS
        )
        assert (knn.k, tree.depth, linear.pca, kernel.pca, kernel.c) == (3, 10, 0.9, 0.9, 1)
        assert (kernel.max_iterations, mlp.rate) == ((1000, 0.01) if published else (None, 0.001))


@pytest.mark.parametrize("name", ["hog-paper", "hog-heldout"])
def test_the_networks_are_fine_tuned_behind_the_bridge(name):
    networks = [
        parse_source(load_study(name).models[model]).network for model in ("vgg16-bn", "alexnet")
    ]
    found = [(each.name, each.settings.size, each.settings.epochs) for each in networks]
    assert found == [("vgg16_bn.tv_in1k", 224, 10), ("torchvision:alexnet", 224, 30)]


@pytest.fixture(scope="module")
def digits():
    bundle = load_digits()
    return np.kron(bundle.images[:100] * 15, np.ones((4, 4))).astype(np.uint8), bundle.target[:100]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_tiny_run_scores_the_training_images(digits, tmp_path, monkeypatch, capsys):
    models = load_study("hog-paper-quick").models
    kept = ["knn-C1", "rbf-svm-C1", "knn-C5"]
    study = load_study(
        "hog-paper-quick",
        swap={"vgg16_bn.tv_in1k": "small-cnn"},
        drop=[spec for name, spec in models.items() if name not in ("vgg16-bn", *kept)],
        data=digits,
        train=digits,
        limit=12,
        defences=["bit-depth:bits=1"],
    )
    results = sp.run(study, tmp_path, quiet=True)
    table = results.table
    attacks = {"clean", "noise", "fgsm", "pgd", "shuffled(fgsm)", "shuffled(pgd)"}
    assert set(table.attack) == attacks
    assert set(table.target) == {"small-cnn", *kept}
    assert (table.n == 12).all()
    assert (results.manifest.protocol, results.manifest.overlap) == ("hog-paper", 0)

    monkeypatch.setattr("sys.argv", ["", tmp_path])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "hog_conclusions.py"))
    printed = capsys.readouterr().out
    plain = table.query("eps > 0.02 and defence == 'none' and target in @kept")
    means = 100 * plain.groupby("attack")[["relative_drop", "success_rate"]].mean()
    assert f"Drop under fgsm at 8/255: {means.relative_drop.fgsm:.1f} (" in printed
    lead = means.success_rate.fgsm - means.success_rate.noise
    assert f"Success of fgsm, less that of noise: {lead:.1f} (" in printed


def test_a_tiny_search_reaches_the_manifest(digits, tmp_path):
    train, data = (tuple(array[rows] for array in digits) for rows in (slice(88), slice(88, None)))
    study = load_study("hog-search", data=data, train=train, size=32, allow_chance=True)
    models = sp.run(study, tmp_path, quiet=True).manifest.models
    assert [len(model.search) for model in models] == [4, 4, 4, 3]
