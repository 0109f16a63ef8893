"""Folders stored in each released format open, whole. Never regenerate or edit them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spillover as sp
import tiny
from driving import as_floats, predictions
from spillover.report.export import export

STORED = Path(__file__).parents[1] / "stored"
WITH_RUNS = sorted(run.parent for run in STORED.glob("*/run"))


@pytest.fixture(params=WITH_RUNS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_stored_run_gives_its_table_and_every_report(stored):
    then = pd.read_csv(stored / "run" / "results.csv")
    export(sp.Results.open(stored / "run"), None)
    pd.testing.assert_frame_equal(pd.read_csv(stored / "run" / "results.csv")[then.columns], then)
    assert {"gallery.png", "transfer.pdf", "sweep.png"} <= {
        file.name for file in (stored / "run" / "figures").iterdir()
    }


def test_stored_models_give_the_answers_that_they_gave(stored, run):
    results = run(
        data=tiny.make_images(6),
        surrogates={"network": str(stored / "network")},
        targets={"pipeline": str(stored / "pipeline")},
        allow_chance=True,
    )
    now = predictions(results.folder.path).query("attack == 'clean'")
    assert len(now) == 12
    assert now.equals(predictions(stored / "run").loc[now.index])


def test_a_stored_model_with_a_processor_gives_the_scores_that_it_gave():
    folder = STORED / "format-2"
    scores = sp.load_model(folder / "network")(as_floats(tiny.make_images(6)[0])).detach()
    np.testing.assert_allclose(scores, json.loads((folder / "scores.json").read_text()), atol=1e-4)


@pytest.mark.parametrize(
    ("file", "opening"),
    [("run/manifest.json", sp.Results.open), ("network/model.json", sp.load_model)],
)
def test_a_later_format_asks_for_an_upgrade(stored, file, opening):
    path = stored / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 999}))
    with pytest.raises(sp.InputError, match="Upgrade Spillover"):
        opening(path.parent)
