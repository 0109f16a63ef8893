import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("audit_hog_svm", "transfer"),
        ("audit_onnx", "the gate failed"),
        ("harden", "not measurably worse than its baseline"),
        ("verify_other_library", "truncat"),
    ],
)
def test_the_example_runs(tmp_path, example, expected):
    command = [sys.executable, EXAMPLES / f"{example}.py", tmp_path / "out"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert expected in " ".join(ended.stdout.lower().split())


def test_the_optimisers_are_compared_for_each_seed(photos, tmp_path):
    compare = runpy.run_path(str(EXAMPLES / "hog_optimisers.py"))["clean_accuracies"]
    compare.__globals__["CONFIGURATIONS"] = [(6, 4, 1)]
    accuracies = compare(photos, tmp_path / "run")
    assert accuracies.shape == (1, 6)
    assert (accuracies.loc["C1", "adam"] == 1).all()


def test_the_notebook_runs_from_an_idea_to_a_table(tmp_path):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(EXAMPLES / "idea_to_table.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert r"\label{tab:main}" in (tmp_path / "main.tex").read_text()
    assert "Ours" in (tmp_path / "targeted.tex").read_text()
