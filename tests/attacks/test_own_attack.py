import subprocess
import sys
from pathlib import Path

import pandas as pd

from spillover.attacks.catalogue import parse_attack
from spillover.study.settings.files import load_study

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "own_attack.py"


def test_the_example_compares_at_equal_cost_and_prints_latex(tmp_path):
    ended = subprocess.run([sys.executable, EXAMPLE, tmp_path], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert r"\begin{tabular}" in ended.stdout
    assert "dropout" in (tmp_path / "tables.tex").read_text(encoding="utf-8")
    passes = pd.read_csv(tmp_path / "results.csv").groupby("attack").gradient_passes.max()
    assert passes[["mi-fgsm", "sim", "dropout"]].tolist() == [50, 50, 50]


def test_the_manual_shows_the_examples_part():
    part = EXAMPLE.read_text(encoding="utf-8").split("\n\n\n")[1]
    assert part in (ROOT / "docs" / "own-attack.md").read_text(encoding="utf-8")


def test_the_leaderboard_spans_the_costs():
    attacks = load_study("leaderboard", data="photos").named_attacks.values()
    assert {1, 10, 50, 200} <= {parse_attack(attack).cost for attack in attacks}
