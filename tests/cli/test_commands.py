import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import spillover as sp
import tiny
from driving import PLUGIN, predictions
from spillover.cli.app import main
from spillover.study import runner
from spillover.study.run import Run
from spillover.study.settings.files import load_study

MODELS = "--surrogate", f"{PLUGIN}:first", "--target", f"{PLUGIN}:second"


@pytest.fixture
def spillover(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["spillover", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return call


def test_the_demo_shows_an_attack_that_transfers(spillover, tmp_path):
    status, output, _ = spillover("demo")
    table = pd.read_csv(tmp_path / "runs" / "demo" / "results.csv").set_index(["attack", "target"])
    assert status == 0
    assert re.search(r"The attack carries over, with .*% success against .*% for noise", output)
    assert table.clean_accuracy.min() > 0.9
    lead = table.success_rate["affine+tim"] - table.success_rate["noise"]
    assert lead[["retrained-cnn", "deeper-cnn"]].min() > 0.3


def test_the_reports_command_repeats_the_run(spillover, photos, tmp_path):
    options = "--eps", "4/255", "--eps", "0.0627", "--seed", 3, "--defence", "jpeg:quality=50"
    assert spillover("run", "--data", photos, *MODELS, *options, "--out", "my run")[0] == 0
    (command,) = json.loads((tmp_path / "my run" / "manifest.json").read_text())["commands"]
    assert spillover(*shlex.split(command)[1:-1], "again")[0] == 0
    assert predictions(tmp_path / "again").equals(predictions(tmp_path / "my run"))
    status, output, _ = spillover("report", "again", "--format", "latex")
    assert (status, r"\toprule" in output) == (0, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--eps", "16"], "Write 16/255"),
        (["--eps", "0.001"], "less than one 8-bit level"),
        (["--eps", "wide"], "positive number"),
        (["--attack", "mifgsm"], "Did you mean 'mi-fgsm'"),
        (["--attack", "mi-fgsm:steeps=3"], "Did you mean 'steps'"),
        (["--attack", "fgsm:m=3"], "Unknown setting 'm'"),
        (["--attack", "ft:site=nowhere"], "Candidates: head"),
        (["--attack", "pgd+through"], "Add --defence"),
        (["--defence", "jpg"], "Did you mean 'jpeg'"),
        (["--control", "moved"], "shuffled"),
        (["--target", "hog-svm"], "Unknown HOG target"),
        (["--target", "hog-knn"], "--train"),
        (["--target", f"{PLUGIN}:fourth"], "not defined"),
        (["--data", "nowhere"], "does not exist"),
        (["--limit", "0"], "limit"),
        (["--limit", "5", "--limit=6"], "--limit takes one value"),
        (["--norm", "l2"], "no default budget"),
        (["--device", "abacus"], "cannot be used"),
        (["--size", "20"], "fails on a 20×20 image"),
        (["--drop", "resnet18"], "not in this study"),
        (["absent.toml"], "Unknown study file or preset"),
    ],
)
def test_bad_input_is_named_before_any_work(spillover, photos, tmp_path, options, cause):
    data = () if "--data" in options else ("--data", photos)
    status, _, errors = spillover("run", *data, *MODELS, *options, "--out", "run")
    assert status == 2
    assert cause in errors.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_corrupt_image_is_named(spillover, photos):
    file = photos / "bee" / "004.png"
    file.write_bytes(file.read_bytes()[:200])
    status, _, errors = spillover("run", "--data", photos, *MODELS, "--out", "run")
    assert (status, "004.png" in errors) == (2, True)


def test_a_failing_target_ends_with_status_3_after_the_table(spillover, photos, tmp_path):
    (tmp_path / "mine.py").write_text("def model(pixels): return 1 / 0")
    status, output, errors = spillover(
        "run", "--data", photos, *MODELS, "--target", "mine.py:model", "--out", "run"
    )
    assert (status, "mi-fgsm" in output) == (3, True)
    assert "mine.py:model failed: ZeroDivisionError" in errors


def test_a_trained_folder_is_a_target_and_its_images_are_not_scored(spillover, photos, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 6)
    assert spillover("train", "hog-knn:cell=4", "--data", train, "--out", "knn")[0] == 0
    options = "--target", "knn", "--allow-chance", "--out", "run"
    assert spillover("run", "--data", photos, *MODELS, *options)[0] == 0
    assert sp.Results.open(tmp_path / "run").manifest.overlap == 6


def test_a_study_files_paths_are_its_own_and_options_override_it(photos, tmp_path):
    (tmp_path / "mine.onnx").touch()
    (tmp_path / "study.toml").write_text(
        """
        Data = "photos"
        surrogates = "models.py:net"
        eps = "4/255"
        limit = 5
        norm = "Linf"
        [targets]
        mine = "mine.onnx:bgr=true"
        tuned = "resnet18:epochs=2"
        spare = "resnet34"
        """,
        encoding="utf-8-sig",
    )
    study = load_study(tmp_path / "study.toml", limit=7, drop=["spare"], swap={"resnet18": "vgg16"})
    assert (study.data, study.limit, study.budgets) == (str(photos), 7, [4 / 255])
    assert list(study.models.values()) == [
        f"{tmp_path / 'models.py'}:net",
        f"{tmp_path / 'mine.onnx'}:bgr=true",
        "vgg16:epochs=2",
    ]
    assert list(study.models) == ["models.py:net", "mine", "vgg16"]
    chosen = load_study(tmp_path / "study.toml", surrogates=["tuned", "vgg16"])
    assert chosen.named_surrogates == {"tuned": "resnet18:epochs=2", "vgg16": "vgg16"}


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "list",
        "run --eps",
        "run --data photos --surrogate net --eps 16 --out run",
        "audit --data photos --target net --eps 16 --out audit",
    ],
)
def test_help_and_usage_errors_wait_for_no_heavy_import(arguments):
    script = (
        "import sys, atexit; from spillover.cli.app import main;"
        "atexit.register(lambda: print({'torch', 'pandas', 'numpy'} & set(sys.modules))); main()"
    )
    ended = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True)
    assert ended.stdout.strip().endswith(b"set()")


@pytest.mark.parametrize(
    ("extra", "module", "options"),
    [
        ("dask", "distributed", ["--workers", 2]),
        ("hf", "transformers", ["--target", "hf:owner/name"]),
        ("onnx", "onnxruntime", ["--target", "mine.onnx"]),
        ("skops", "skops.io", ["--target", "mine.skops"]),
    ],
)
def test_a_missing_extra_names_its_install_command(
    spillover, photos, tmp_path, monkeypatch, extra, module, options
):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"mine.{extra}").touch()
    status, _, errors = spillover("run", "--data", photos, *MODELS, *options, "--out", "run")
    assert (status, f'pip install ".[{extra}]"' in errors) == (2, True)
    # An install from a wheel has no checkout, so the extra's own package is named too.
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    named = re.search(r"Run pip install (.*?),", errors)[1].replace('"', "").split()
    assert named == [each.partition(">")[0] for each in project["optional-dependencies"][extra]]


def test_an_audits_threshold_decides_its_status(spillover, photos, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 6, seed=1)
    audit = (
        "audit",
        "--data",
        photos,
        "--train",
        train,
        *MODELS,
        "--defence",
        "none",
        "--queries",
        5,
    )
    gate = "--fail-above", 0.5
    assert spillover(*audit, *gate, "--eps", "16/255", "--out", "audit")[0] == 1
    assert spillover(*audit, *gate, "--eps", "1/255", "--out", "audit")[0] == 0
    assert spillover(*audit, "--fail-above", 0.1, "--eps", "1/255", "--out", "audit")[0] == 4
    status, _, errors = spillover(*audit, "--target", f"{PLUGIN}:third", "--out", "audit")
    assert (status, "--target takes one value" in errors) == (2, True)


def test_a_long_run_gives_its_size_and_time_before_crafting(spillover, photos, monkeypatch):
    monkeypatch.setattr("spillover.study.units.forecast._LONG_PIXELS", 1)
    options = "--attack", "sim", "--defence", "randp:passes=2", "--out", "run"
    _, _, errors = spillover("run", "--data", photos, *MODELS, *options)
    # Five copies for ten steps; and two sets, on two models, asked once and then twice.
    assert f"{12 * 50} gradient passes and {12 * 2 * 2 * 3} predictions" in errors
    assert errors.index("will take roughly") < errors.index("Crafting")


def test_the_time_left_knows_that_surrogates_differ(run, monkeypatch):
    do, totals, forecasts = Run.do, [], []

    def timed(self, label, work):
        totals.append((label, work.weight))
        return do(self, label, work) and {"first": 1, "second": 3}.get(label.split()[-1], 1)

    monkeypatch.setattr(Run, "do", timed)
    monkeypatch.setattr(runner, "size_and_time", lambda *given: forecasts.append(dict(given[2])))
    surrogates = {"first": tiny.first, "second": tiny.second}
    run("both", surrogates=surrogates, limit=5)
    assert dict(totals)["Crafting"] == 5 * 4 * (1 + 3)
    run("added", limit=5), run("added", surrogates=surrogates, limit=5)
    assert forecasts[-1] == {"second": 5 * 4}


def test_the_size_of_a_run_counts_each_member_of_an_ensemble(spillover, photos, monkeypatch):
    # Above what one network would take.
    monkeypatch.setattr("spillover.study.units.forecast._LONG_PIXELS", 12 * 30 * 32 * 32)
    options = "--surrogate", f"{PLUGIN}:first+{PLUGIN}:second", "--attack", "bim", "--out", "run"
    _, _, errors = spillover("run", "--data", photos, *options, "--target", f"{PLUGIN}:third")
    assert f"{12 * 10 * 2} gradient passes" in errors
