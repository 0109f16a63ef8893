"""HOG pipelines that are scored together."""

import pandas as pd
import pytest

import spillover as sp
from driving import predictions
from spillover.classical.tree import Tree
from spillover.study.units import score as scoring
from spillover.study.units.craft import SavedImages

PIPELINES = [f"hog-{kind}:cell=4,block=1" for kind in ("knn", "tree", "linear-svm")]


@pytest.fixture
def score(run, photos):
    def score(out, targets=PIPELINES, **changes):
        settings = {"train": photos, "protocol": "hog-paper", "allow_chance": True, "shard": 5}
        return run(out, targets=targets, defences=["jpeg"], **settings | changes).folder.path

    return score


def test_sharing_reads_less_and_changes_no_prediction(score, monkeypatch):
    reads, read = [], SavedImages.read
    monkeypatch.setattr(SavedImages, "read", lambda self: reads.append(1) or read(self))
    together = predictions(score("together"))
    shared, reads[:] = len(reads), []
    monkeypatch.setattr(scoring, "_TEAM_BYTES", 0)
    pd.testing.assert_frame_equal(together, predictions(score("alone")))
    # Two more pipelines read two sets, of three shards, with and without the defence.
    assert len(reads) == shared + 2 * 2 * 3 * 2


def test_a_team_catches_up_from_different_places(score):
    score("grown", PIPELINES[:1], limit=7)
    score("grown", PIPELINES[1:2], limit=11)
    pd.testing.assert_frame_equal(predictions(score("grown")), predictions(score("whole")))


@pytest.mark.parametrize("fails_on", [range(100), [5]], ids=["at once", "on a shard"])
def test_a_pipeline_that_fails_costs_its_team_nothing(score, monkeypatch, tmp_path, fails_on):
    expected = predictions(score("others", PIPELINES[::2]))
    decide = Tree._decide
    monkeypatch.setattr(Tree, "_decide", lambda s, x: 1 / 0 if len(x) in fails_on else decide(s, x))
    with pytest.raises(sp.ModelError, match="hog-tree"):
        score("failed")
    pd.testing.assert_frame_equal(predictions(tmp_path / "failed"), expected)
