import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import spillover as sp
import tiny
from spillover.auditing.settings import audit_study
from spillover.data.digits import load_digits_split
from spillover.defences.catalogue import parse_defence
from spillover.report.audit import exposure
from spillover.study.plan.attacks import list_attacks
from spillover.study.training import train_model
from spillover.support.progress import Progress

SMALL = {"surrogates": {"first": tiny.first}, "eps": ["4/255", "16/255"], "queries": 30}
WHITE_BOX = {("mine", attack) for attack in ("autoattack", "apgd", "square", "mi-fgsm+through")}


def probes(study):
    return {(probe.model, probe.attack.partition(":")[0]) for probe in study.probes}


@pytest.mark.parametrize(
    ("target", "expected", "untested"),
    [
        (tiny.second, WHITE_BOX, []),
        (tiny.scores, {("mine", "square"), ("first", "mi-fgsm+through")}, ["White-box"]),
        (
            tiny.names,
            {("first", "mi-fgsm+through"), ("first", "strong-10+ask")},
            ["White-box", "Query attacks"],
        ),
    ],
)
def test_the_attacks_follow_from_what_the_target_gives(photos, target, expected, untested):
    study = audit_study({"mine": target}, photos, train=photos, **SMALL)
    assert probes(study) == expected
    for words in ("White-box", "Query attacks"):
        assert any(line.startswith(words) for line in study.audit.untested) == (words in untested)


def test_one_folder_is_split_and_the_report_says_so(tmp_path):
    study = audit_study(tiny.scores, tiny.save_class_folders(tmp_path / "all", 30))
    assert sorted(study.data.ids + study.train.ids) == sorted(
        str(file.relative_to(tmp_path / "all").with_suffix("")) for file in tmp_path.rglob("*.png")
    )
    assert list(study.data.labels).count(0) == len(study.data) / 3 == 3
    assert any("may have seen" in line for line in study.audit.untested)
    assert study.named_surrogates["resnet18.a1_in1k"].startswith("resnet18.a1_in1k:epochs=")


def test_a_folder_with_both_splits_keeps_them(tmp_path):
    tiny.save_class_folders(tmp_path / "all" / "train", 9, seed=1)
    tiny.save_class_folders(tmp_path / "all" / "test", 6)
    study = audit_study(tiny.scores, tmp_path / "all")
    assert (len(study.train), len(study.data)) == (9, 6)
    assert not any("may have seen" in line for line in study.audit.untested)


def test_exposure_is_the_worst_case_and_aware_attacks_meet_their_own_defence(photos, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 6, seed=1)
    options = {"train": train, "defences": ["jpeg", "median"], "quiet": True}
    results = sp.audit({"mine": tiny.second}, photos, tmp_path / "audit", **SMALL | options)
    rows = results.predictions.query("target == 'mine' and defence == 'none'")
    right = rows.query("attack == 'clean' and prediction == label").id
    fooled = rows.query("prediction != label and eps > 0.06").id
    assert exposure(results) == pytest.approx(right.isin(fooled).mean())

    scored = {
        record.through: [(cell.target, cell.defence) for cell in record.cells]
        for record in results.manifest.sets
        if record.through
    }
    assert scored == {name: [("mine", "none"), ("mine", name)] for name in ("jpeg", "median")}


def test_an_attacker_who_knows_of_hog_does_far_more_than_noise(tmp_path):
    train, test = load_digits_split()
    train = train.head(400)
    pipeline = make_pipeline(sp.HOG(cell=8, block=2), SVC()).fit(train.read(), train.labels)
    results = sp.audit(
        {"mine": pipeline},
        test,
        tmp_path / "audit",
        train=train,
        surrogates=["hog-linear-svm"],
        eps=["8/255"],
        defences=[],
        limit=40,
        queries=5,
        quiet=True,
    )
    left = results.exposure.set_index("attacker").adversarial_accuracy
    assert left["white-box"] < left["noise"] / 2
    assert set(results.table.attack) >= {"ripple", "strong-10"}


def test_a_bad_threshold_or_size_is_named(photos):
    with pytest.raises(sp.InputError, match="rate from 0 to 1"):
        audit_study(tiny.scores, photos, fail_above=20)
    with pytest.raises(sp.InputError, match=r"fails on a 20×20 image.*--size"):
        audit_study(tiny.scores, photos, size=20)


def test_a_target_with_imagenets_classes_is_neither_split_nor_trained():
    pixels, _ = tiny.make_images(6)
    study = audit_study("resnet18.a1_in1k:pretrained=false", (pixels, [207, 281, 817] * 2))
    assert (study.train, len(study.data)) == (None, 6)
    assert study.named_surrogates == {"resnet34.a1_in1k": "resnet34.a1_in1k"}


def test_a_hog_pipeline_of_wordnet_classes_still_meets_its_twins():
    pixels, labels = tiny.make_images(12)
    ids = np.array(["n01440764", "n02102040", "n02979186"])[labels]
    pipeline = make_pipeline(sp.HOG(cell=4), KNeighborsClassifier()).fit(pixels, ids)
    assert any(
        model.startswith("hog-") for model, _ in probes(audit_study(pipeline, (pixels, ids)))
    )


def test_unlabelled_photos_of_other_classes_ask_for_labels():
    with pytest.raises(sp.InputError, match=r"has no labels.*--train"):
        audit_study(tiny.scores, tiny.make_images(6)[0])


def test_a_module_that_hides_its_gradient_is_attacked_through_a_copy(photos):
    class Deployed(tiny.Matcher):
        @torch.no_grad()
        def forward(self, images):
            return super().forward(images)

    study = audit_study({"mine": Deployed(2)}, photos, train=photos, **SMALL)
    assert probes(study) == WHITE_BOX
    assert any("copy" in remark for remark in study.audit.remarks)


def test_a_surrogate_that_only_guesses_does_not_stop_an_audit(photos, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 6, seed=1)
    confused = torch.nn.Sequential(tiny.Matcher(1))
    confused[0].templates.neg_()
    options = {"surrogates": {"confused": confused}, "train": train, "defences": [], "quiet": True}
    results = sp.audit(tiny.names, photos, tmp_path / "audit", **SMALL | options)
    assert any("confused" in line for line in results.manifest.notes)


def test_an_audit_keeps_its_folder_and_reports_only_its_last_command(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("spillover.api.save_run_outputs", lambda _results: None)
    train = tiny.save_class_folders(tmp_path / "train", 6, seed=1)

    def audit(name, eps):
        options = SMALL | {"train": train, "defences": [], "eps": eps, "quiet": True}
        return sp.audit({name: tiny.names}, photos, tmp_path / "audit", **options)

    audit("mine", "16/255")
    assert set(audit("mine", "4/255").table.eps) == {0, 4 / 255}
    with pytest.raises(sp.InputError, match="holds an audit of mine"):
        audit("other", "4/255")


def test_a_stored_tree_meets_twins_with_its_settings(photos, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 6, seed=1)
    train_model("hog-tree:cell=4,block=2", train, tmp_path / "tree", Progress(quiet=True))
    study = audit_study(str(tmp_path / "tree"), photos, train=train, **SMALL)
    assert ("hog-rbf-svm:orientations=6,cell=4,block=2,block_norm=L2-Hys", "apgd") in probes(study)


@pytest.mark.parametrize("others", [[], ["jpeg"]])
def test_a_mitigation_that_no_attack_goes_through_is_named_as_untested(photos, others):
    study = audit_study(tiny.names, photos, train=photos, defences=["nips-r3", *others], **SMALL)
    defences = {name: parse_defence(name) for name in study.all_defences}
    assert [craft.through for craft in list_attacks(study, defences) if craft.through] == others
    assert any("knows of nips-r3" in line for line in study.audit.untested)


def test_an_ensemble_is_audited_and_the_report_says_how_to_repeat_it(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("spillover.api.save_run_outputs", lambda _results: None)
    spec, out = f"{tiny.__file__}:second+{tiny.__file__}:third", tmp_path / "audit"
    train = tiny.save_class_folders(tmp_path / "train", 6, seed=1)
    options = SMALL | {"surrogates": [f"{tiny.__file__}:first"], "train": train, "defences": []}
    results = sp.audit(spec, photos, out, quiet=True, **options)
    assert "white-box" in set(results.exposure.attacker)
    (command,) = results.manifest.commands
    assert eval(command).table.equals(results.table)
