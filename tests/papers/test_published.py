"""A paper's figures beside the run's, sweeps of one setting, and the Pareto front."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from report.synthetic import EPS, cell, random_run, write_run
from report.test_formats import headings, printed
from spillover.papers.feature_transformation.record import SweepRecord
from spillover.papers.published import section as reproduction
from spillover.papers.published.record import Published
from spillover.report.export import export, save_run_outputs
from spillover.report.formats import latex, markdown
from spillover.report.outline import sections
from spillover.report.run import ReportedRun
from spillover.study.settings.files import load_study


def wrong(count, images=100):
    return [1] * count + [0] * (images - count)


def paper(*rows, **fields):
    return [Published(title="A paper", table="Table 2", rows=list(rows), **fields)]


def chart_named(results, name):
    (chart,) = (
        c for section in sections(ReportedRun.of(results)) for c in section.charts if c.name == name
    )
    return chart


@pytest.fixture
def reproduced(tmp_path):
    """The paper's `old` is run as `cnn`; its target `gone` and its surrogate `b` are not run."""
    answers = {cell("clean", target): wrong(0) for target in ("cnn", "a", "b", "extra")}
    for attack, counts in {"mi": (100, 40, 20, 0), "ft": (100, 52, 22, 0)}.items():
        for target, count in zip(("cnn", "a", "b", "extra"), counts, strict=True):
            answers[cell(attack, target)] = wrong(count)
    published = paper(
        {"surrogate": "old", "attack": "mi", "targets": {"a": 50, "b": 30, "gone": 90}},
        {"surrogate": "old", "attack": "ft", "baseline": "mi", "targets": {"a": 55, "b": 33}},
        {"surrogate": "b", "attack": "mi", "targets": {"old": 10, "a": 10}},
        substitutes={"old": "cnn"},
    )
    return write_run(tmp_path, wrong(0), answers, published=published)


def test_gains_are_paired_and_means_cover_the_same_targets(reproduced):
    figures = reproduced.published.query("attack == 'ft'")
    assert list(figures.target) == ["a", "b", ""]
    assert list(figures.success_rate) == pytest.approx([0.52, 0.22, 0.37])
    assert list(figures.paper) == pytest.approx([0.55, 0.33, 0.44])
    assert list(figures.difference) == pytest.approx([0.12, 0.02, 0.07])
    assert list(figures.paper_gain) == pytest.approx([0.05, 0.03, 0.04])
    assert list(figures.p_holm[:2]) == pytest.approx([2 * binomtest(0, 12).pvalue, 0.5])
    assert list(figures.verdict) == ["higher", "inconclusive", "higher"]


def test_every_format_shows_the_paper_and_the_substitution(reproduced):
    save_run_outputs(reproduced)
    focus = ReportedRun.of(reproduced)
    outline = sections(focus)
    text = markdown.document(focus, outline, "figures")
    assert "| cnn | mi | 40.0 (paper 50.0; 30.9–49.8) | 20.0 (paper 30.0;" in text
    assert "| cnn | gain over mi | +12.0 (paper +5.0; " in text
    for shown in [
        text,
        printed(reproduced, width=1000),
        latex.document([table for section in outline for table in section.tables]),
        (reproduced.folder.path / "report.html").read_text("utf-8").replace("&#39;", "'"),
    ]:
        for expected in ["paper 55.0", "n = 100 throughout", "cnn stands in for the paper's old"]:
            assert expected in shown
        assert "Not run: gone." in shown
    assert "tables/published.csv" in str(export(reproduced, "csv").files).replace("\\", "/")


def test_a_defence_with_other_settings_is_named_as_a_substitute(tmp_path):
    rows = [
        {"surrogate": "cnn", "attack": "fgsm", "defences": {"randp": 30, "smoothing": 25}},
        {"surrogate": "cnn", "attack": "mi-fgsm", "baseline": "fgsm", "defences": {"randp": 38}},
    ]
    results = random_run(tmp_path, defences=["none", "randp:passes=1"], published=paper(*rows))
    (table,) = reproduction.tables(ReportedRun.of(results))
    assert [column.name for column in table.columns] == ["randp:passes=1"]
    assert "ours over vit and hog-knn. randp:passes=1 stands in for" in table.caption
    assert "Not run: smoothing." in table.caption
    gain = results.compare("mi-fgsm", "fgsm", surrogate="cnn", defence="randp:passes=1")
    assert results.published.difference.iloc[-1] == gain.difference


def test_a_preset_comes_out_in_the_papers_layout(tmp_path):
    study = load_study("ft-table7")
    models = list(study.models)
    results = random_run(
        tmp_path,
        surrogates=models,
        targets=models,
        attacks=list(study.named_attacks),
        images=40,
        published=[study.published],
    )
    (table,) = reproduction.tables(ReportedRun.of(results))
    assert [column.name for column in table.columns] == [*models, "mean"]
    assert [row.group for row in table.rows[::3]] == models
    assert [table.cells[3 * at][at].value for at in range(5)] == ["–"] * 5
    assert table.cells[7][4].details[0] == "paper 83.8"


def test_a_table_with_nothing_run_is_absent(tmp_path):
    row = {"surrogate": "other", "attack": "fgsm", "targets": {"vit": 1}}
    results = random_run(tmp_path, images=20, published=paper(row))
    assert "Beside the paper" not in [
        section.title for section in sections(ReportedRun.of(results))
    ]


def test_attacks_that_differ_in_one_number_make_a_curve(tmp_path):
    attacks = ["fgsm", "ft-dim:m=1", "ft-dim:m=3", "ft-dim:m=9"]
    rows = [
        {"surrogate": "cnn", "attack": attack, "defences": {"none": value}}
        for attack, value in [("ft-dim:m=1", 50), ("ft-dim:m=9", 60)]
    ]
    results = random_run(tmp_path, attacks=attacks, published=paper(*rows))
    chart = chart_named(results, "setting-1")
    ours, theirs = chart.draw.keywords["panels"][""]
    rates = results.transfer_means.set_index("attack").success_rate
    assert {m: point.rate for m, point in ours.points.items()} == {
        m: rates[f"ft-dim:m={m}"] for m in (1, 3, 9)
    }
    assert {m: point.rate for m, point in theirs.points.items()} == {1: 0.5, 9: 0.6}
    assert b"ft-dim, paper" in chart.render("svg")


def test_a_sweep_alone_is_a_report(tmp_path):
    sweeps = [SweepRecord(surrogate="cnn", site="head", seed=0, key="")]
    answers = {cell("clean", "cnn"): wrong(10)}
    results = write_run(tmp_path, wrong(0), answers, sweeps=sweeps, study={"select": "all-correct"})
    counts = [
        ("none", False, 0, 90),
        ("I", False, 0, 90),
        ("I", False, 4, 71),
        ("III", True, 4, 45),
    ]
    sweep = pd.DataFrame(counts, columns=["strategy", "signed", "r", "n_correct"])
    sweep.assign(surrogate="cnn", site="head", n=100).to_parquet(
        results.folder.path / "sweep.parquet"
    )
    save_run_outputs(results)
    assert "Accuracy under feature transformation" in headings(results)
    chart = chart_named(results, "sweep")
    lines = {line.label: line.points for line in chart.draw.keywords["panels"]["cnn at head"]}
    assert [lines[name][4].rate for name in ("untransformed", "I", "III, signed")] == [
        0.9,
        0.71,
        0.45,
    ]
    assert "each of 100 images" in chart.footnote
    assert "every model gets right" not in chart.footnote
    assert ["III,", "signed", "–", "45.0"] in map(str.split, printed(results).splitlines())


@pytest.mark.parametrize("seed", range(3))
def test_the_pareto_front_is_what_nothing_dominates(tmp_path, seed):
    """A synthetic attack costs as many passes as its name has letters."""
    random = np.random.default_rng(seed)
    counts = {letter * random.integers(1, 5): 10 * random.integers(1, 6) for letter in "abcdefghij"}
    answers = {cell(name, "vit"): wrong(count) for name, count in counts.items()}
    results = write_run(tmp_path, wrong(0), answers | {cell("clean", "vit"): wrong(0)})
    points = {name: (len(name), count) for name, count in counts.items()}
    front = {
        name
        for name, (cost, count) in points.items()
        if not any(c <= cost and n >= count for c, n in set(points.values()) - {(cost, count)})
    }
    assert set(results.transfer_means.query("pareto").attack) == front
    drawn = chart_named(results, "cost").draw.keywords
    assert {points[name] for name in drawn["front"]} == {points[name] for name in front}
    for line in drawn["panels"][""]:
        assert all(point.low < point.rate < point.high for point in line.points.values())
    assert drawn["front"] == {name: (len(name), counts[name] / 100) for name in drawn["front"]}


def test_each_attacks_images_stand_side_by_side(tmp_path):
    results = random_run(tmp_path, images=20, pictures=4)
    (chart,) = (
        c for s in sections(ReportedRun.of(results)) for c in s.stand_ins if c.name == "examples"
    )
    lines = chart.draw.keywords["lines"]
    assert [list(line) for line in lines] == [["clean", "fgsm", "mi-fgsm"]] * 3
    assert abs(lines[0]["fgsm"].astype(int) - lines[0]["clean"]).max() == round(255 * EPS)


def test_gains_are_pooled_over_surrogates_and_read_both_ways(tmp_path):
    answers = {cell("clean", target): wrong(0) for target in ("a", "b")}
    for attack, counts in {
        "mi": (40, 20),
        "ft": (52, 22),
        "bim": (10, 10),
        "ft-bim": (10, 14),
    }.items():
        for (surrogate, target), count in zip(["ab", "ba"], counts, strict=True):
            answers[cell(attack, target, surrogate=surrogate)] = wrong(count)
    rows = [
        {"surrogate": surrogate, "attack": attack, "targets": {target: value}, **more}
        for surrogate, target in ("ab", "ba")
        for attack, value, more in [("mi", 50, {}), ("ft", 53, {"baseline": "mi"})]
    ]
    published = paper(*rows, readings={"mi": "bim", "ft": "ft-bim"})
    results = write_run(tmp_path, wrong(0), answers, published=published)
    assert list(results.published.query("attack == 'ft-bim'").paper) == [0.53, 0.53]
    (table,) = reproduction.tables(ReportedRun.of(results))
    assert "Pooled over 2 surrogates, ft gains +7.0 (" in table.caption
    assert "ft-bim gains +2.0 (" in table.caption
    assert "in the paper +3.0." in table.caption


def test_a_table_over_all_images_counts_those_that_were_wrong_when_clean(tmp_path):
    answers = {cell("clean", "cnn"): wrong(0), cell("clean", "a"): wrong(20)}
    for attack, count in {"mi": 60, "ours": 90}.items():
        answers |= {cell(attack, "cnn"): wrong(100), cell(attack, "a"): wrong(count)}
    row = {"surrogate": "cnn", "attack": "mi"}
    published = paper(
        row | {"targeted": False, "targets": {"a": 50}},
        row | {"targeted": True, "targets": {"a": 5}},
        all_images=True,
        also=["ours"],
    )
    results = write_run(tmp_path, wrong(0), answers, published=published)

    figures = results.published.set_index("attack")
    assert figures.success_rate.to_dict() == pytest.approx({"mi": 0.6, "ours": 0.9})
    assert list(figures.paper) == pytest.approx([0.5, np.nan], nan_ok=True)
    assert results.table.query("attack == 'mi' and target == 'a'").success_rate.item() == 0.5
    (table,) = reproduction.tables(ReportedRun.of(results))
    assert table.caption.startswith("Of all attacked images")
    assert ["paper" in str(cells[0]) for cells in table.cells] == [True, False]
