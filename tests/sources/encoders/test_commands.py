"""Encoders in audits, in `verify` and in study files."""

import numpy as np
import pytest
import torch

import spillover as sp
import tiny
from checkpoints import save_text_and_image
from driving import cell
from spillover.auditing.record import Question
from spillover.auditing.settings import audit_study
from spillover.data.imageset import ImageSet
from spillover.study.settings.files import load_study

PIXELS, LABELS = tiny.make_images(12)
ENCODER = (
    "import torch\nmodule = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 8))\n"
)


@pytest.fixture
def encoder(tmp_path):
    (tmp_path / "mine.py").write_text(ENCODER)
    return f"embed:{tmp_path / 'mine.py'}:module"


@pytest.mark.parametrize("labels", [LABELS, None])
def test_verify_looks_for_each_original(encoder, labels):
    submitted = PIXELS[[3, 1, 2, 0, *range(4, 12)]]
    clean = ImageSet.from_arrays(PIXELS, labels)
    scores = sp.verify(clean, submitted, "254/255", targets=encoder, quiet=True).scores
    assert list(scores.success_rate) == pytest.approx([0, 2 / 12, 2 / 12])


def test_verify_needs_no_labels_for_an_ensemble_of_encoders_alone(encoder):
    def accuracies(target):
        scores = sp.verify(PIXELS, PIXELS, "1/255", targets={"both": target}, quiet=True).scores
        return list(scores.accuracy)

    assert accuracies(f"{encoder}+{encoder}:size=16") == [1, 1, 1]
    with pytest.raises(sp.InputError, match="no classes to share"):
        accuracies(f"{encoder}+{tiny.__file__}:first")


@pytest.mark.parametrize("labels", [LABELS, None])
def test_an_audit_without_train_asks_for_originals(encoder, labels, tmp_path, monkeypatch):
    monkeypatch.setattr("spillover.api.save_run_outputs", lambda _results: None)
    data = ImageSet.from_arrays(PIXELS, labels)
    options = {"surrogates": [tiny.first], "eps": ["16/255"], "queries": 2, "attacks": ["fgsm"]}
    results = sp.audit(encoder, data, tmp_path / "audit", defences=[], quiet=True, **options)
    assert {model.name: model.gallery for model in results.manifest.models}[encoder] == "originals"
    assert results.exposure.success_rate.max() == 1


@pytest.mark.parametrize("classes", [1, 2])
def test_an_audit_finds_that_an_image_can_pass_for_another_of_its_class(
    encoder, classes, tmp_path, monkeypatch
):
    monkeypatch.setattr("spillover.api.save_run_outputs", lambda _results: None)
    draws, labels = np.random.default_rng(0), np.arange(12) % classes
    # Classes are far apart, and their images are near duplicates.
    scenes = draws.integers(60, 200, (classes, 16, 16, 3))
    pixels = (scenes[labels] + draws.integers(-6, 7, PIXELS.shape)).astype(np.uint8)
    pixels[2] = pixels[0]
    surrogate = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 2))
    options = {"surrogates": [surrogate], "eps": ["1/255"], "queries": 2, "attacks": ["fgsm"]}
    data = ImageSet.from_arrays(pixels, labels)
    results = sp.audit(
        encoder, data, tmp_path / "audit", defences=[], fail_above=0.6, quiet=True, **options
    )
    assert results.exposure.query("attacker == 'white-box'").success_rate.item() == 1
    assert results.verdict.gate == "fail"
    assert str(Question.put_to_target(results.manifest)) == "12 originals"


def test_an_audit_that_can_aim_only_at_classes_has_a_gap(encoder):
    data = ImageSet.from_arrays(PIXELS, LABELS)
    options = {"surrogates": [tiny.first], "attacks": ["fgsm+ask"], "begin": lambda source: source}
    (gap,) = audit_study(encoder, data, **options).attached("audit").gaps
    assert "any other image would do" in gap.cause


def test_a_study_files_encoders_are_found_beside_it(encoder, tmp_path, photos):
    save_text_and_image(tmp_path / "clip")
    (tmp_path / "names.txt").write_text("ant\nbee\ncat\ndog\n")
    (tmp_path / "study.toml").write_text(
        'data = "photos"\nattacks = ["fgsm"]\nallow_chance = true\n'
        '[surrogates]\nmine = "embed:mine.py:module:gallery=9"\n'
        '[targets]\nclip = "zero-shot:clip:template=a pet: {}, small,classes=names.txt"\n'
    )
    results = sp.run(load_study(str(tmp_path / "study.toml")), tmp_path / "run", quiet=True)
    assert results.manifest.models[1].template == "a pet: {}, small"
    assert cell(results, attack="fgsm", target="mine").gallery_size == 12
    assert results.manifest.models[1].prompts == 4


@pytest.mark.parametrize("prefix", ["vlm:", "hf:", "Zero-Shot:"])
def test_so_is_any_checkpoint_after_a_prefix(prefix, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.json").touch()
    (tmp_path / "study.toml").write_text(
        f'data = "photos"\nsurrogates = ["a/b"]\n[targets]\nm = "{prefix}mine:classes=ImageNet"'
    )
    spec = load_study(tmp_path / "study.toml").named_targets["m"]
    assert spec == f"{prefix}{tmp_path / 'mine'}:classes=ImageNet"


def test_the_model_that_labelled_the_images_is_recorded(encoder, run):
    results = run(data=PIXELS, surrogates=[encoder])
    assert results.manifest.labelled_by == "second"
