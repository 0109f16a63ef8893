"""Tables and charts of classifiers × configurations, against the cells of results.csv."""

from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import pearsonr

from report.synthetic import EPS, SIDE, random_run
from spillover.papers.hog.grid import Grid
from spillover.report.outline import sections
from spillover.report.run import ReportedRun
from spillover.sources.record import ModelRecord

# Orientations, cell and block. The first is not the centre of the others.
CONFIGURATIONS = [(6, 8, 3), (6, 8, 1), (6, 6, 1), (6, 10, 1), (6, 8, 2), (9, 8, 1)]
SEARCH = [
    {"settings": {"k": 3}, "accuracy": 0.25, "spread": 0.01},
    {"settings": {"k": 5}, "accuracy": 0.27, "spread": 0.02},
]


def pipeline(name, architecture, search=(), **settings):
    return ModelRecord(
        name=name,
        kind="hog",
        fingerprint="0",
        input_size=(SIDE, SIDE),
        architecture=architecture,
        settings=settings,
        search=list(search),
    )


def hog_run(folder, models, **fields):
    targets = ["alexnet", *(model.name for model in models)]
    return random_run(folder, targets=targets, attacks=["fgsm", "pgd"], models=models, **fields)


def section_of(results, title="Hand-crafted pipelines"):
    return next((s for s in sections(ReportedRun.of(results)) if s.title == title), None)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    models = [
        pipeline(f"{kind}-{o}-{c}-{b}", f"hog-{kind}", orientations=o, cell=c, block=b, **own)
        for o, c, b in CONFIGURATIONS
        for kind, own in [("knn", {"k": 3}), ("svm", {"pca": 0.9})]
    ]
    models[0] = models[0].model_copy(update={"search": SEARCH})
    folder = tmp_path_factory.mktemp("hog")
    return hog_run(folder, models, budgets=[2 * EPS, EPS], protocol="hog-paper")


@pytest.fixture(scope="module")
def section(results):
    return section_of(results)


def measured(results, attack, target, column="adversarial_accuracy", eps=EPS):
    rows = results.table.query("attack == @attack and target == @target and eps in [0, @eps]")
    return rows[column].item()


def table_cell(section, title, row, column):
    table = next(table for table in section.tables if table.title.startswith(title))
    return table.cells[table.rows.index(row)][[c.name for c in table.columns].index(column)]


def drawn(section, name):
    return next(chart for chart in section.charts if chart.name == name).draw.keywords


def test_the_grid_is_read_from_the_settings(results):
    grid = Grid(ReportedRun.of(results))
    assert (grid.axes, grid.classifiers) == (
        ["orientations", "cell", "block"],
        ["hog-knn", "hog-svm"],
    )
    assert (grid.label(grid.baseline), grid.others) == ("O6 C8 B1", ["cnn", "alexnet"])
    values = {axis: list(line) for axis, line in grid.lines.items()}
    assert values == {"orientations": [6, 9], "cell": [6, 8, 10], "block": [1, 2, 3]}
    clean = results.table[
        (results.table.attack == "clean") & results.table.target.str.contains("-")
    ]
    means = clean.groupby(clean.target.str[4:]).clean_accuracy.mean()
    assert means["{}-{}-{}".format(*grid.best)] == pytest.approx(means.max())


def test_tables_hold_accuracy_and_relative_drop(results, section):
    found = table_cell(section, "Every", ("svm-6-8-2, O6 C8 B2", "hog-svm"), "pgd")
    assert found.value == f"{100 * measured(results, 'pgd', 'svm-6-8-2'):.1f}"
    drop = measured(results, "pgd", "svm-6-8-2", "relative_drop")
    assert found.details[-1] == f"drop {100 * drop:.1f}"
    assert table_cell(section, "Pipelines beside", ("cnn", ""), "fgsm").white_box
    found = table_cell(section, "One setting", ("10", "cell"), "hog-knn")
    assert found.value == f"{100 * measured(results, 'clean', 'knn-6-10-1'):.1f}"
    assert f"fgsm {100 * measured(results, 'fgsm', 'knn-6-10-1'):.1f}" in found.details
    found = table_cell(section, "Pipelines at each", ("hog-knn", "fgsm"), "ε = 16/255")
    assert found.value == f"{100 * measured(results, 'fgsm', 'knn-6-8-1', eps=2 * EPS):.1f}"


def test_charts_hold_the_same_numbers(results, section):
    *_, pgd = drawn(section, "pipeline-setting-3")["panels"]["hog-svm"]
    expected = [measured(results, "pgd", f"svm-6-8-{block}") for block in (1, 2, 3)]
    assert [point.rate for point in pgd.points.values()] == pytest.approx(expected)
    retention = drawn(section, "retention")
    kept = retention["heat"][retention["rows"].index("O9 C8 B1, ε = 8/255"), 0]
    assert kept == pytest.approx(measured(results, "fgsm", "knn-9-8-1", "retention"))
    _, pairs = drawn(section, "attack-against-attack")["groups"]["hog-knn"]
    assert list(pairs[0]) == pytest.approx(
        [measured(results, a, "knn-6-8-3") for a in ("fgsm", "pgd")]
    )


def test_correlations_are_scipys(results, section):
    cells = results.table[(results.table.attack == "fgsm") & results.table.target.str.contains("-")]
    matrix = drawn(section, "correlations")
    for name, values in [("block", cells.target.str[-1].astype(int)), ("ε", cells.eps)]:
        r = matrix["heat"][matrix["rows"].index(name), matrix["rows"].index("fgsm retention")]
        assert r == pytest.approx(pearsonr(values, cells.retention).statistic)


def test_everything_is_drawn_and_declares_training_images(results, section):
    assert len(section.charts) == 10
    for chart in section.charts:
        texts = " ".join(ElementTree.fromstring(chart.render("svg")).itertext())
        assert "training images" in texts
    for table in (table for each in sections(ReportedRun.of(results)) for table in each.tables):
        assert "Scored on training images" in table.caption


def test_a_search_marks_its_winner(results):
    (table,) = section_of(results, "Grid search").tables
    assert [row.name for row in table.rows] == ["k=3", "k=5"]
    assert [(cell.value, cell.best) for (cell,) in table.cells] == [("25.0", False), ("27.0", True)]


def test_a_small_study_folds_it_all_away_or_has_none(tmp_path):
    assert section_of(hog_run(tmp_path / "networks", [])) is None
    models = [pipeline("a", "hog-knn", cell=8, k=3), pipeline("b", "hog-tree", cell=4)]
    small = section_of(hog_run(tmp_path / "small", models))
    assert [chart.name for chart in small.charts] == ["models", "radar"]
    assert all(each.secondary for each in [*small.charts, *small.tables])


def test_no_model_is_lost_to_irregular_settings(tmp_path):
    models = [
        pipeline("a", "hog-knn", noise=None, norm="L2", k=3),
        pipeline("same as a", "hog-knn", noise=None, norm="L2", k=3),
        pipeline("b", "hog-knn", noise=4 / 255, norm="L2", k=3),
        pipeline("c", "hog-knn", noise=None, norm="L1", k=5),
        pipeline("d", "hog-tree", noise=None, norm="L2"),
    ]
    results = hog_run(tmp_path, models, images=40)
    grid = Grid(ReportedRun.of(results))
    assert grid.classifiers == ["hog-knn:k=3", "same as a", "hog-knn:k=5", "hog-tree"]
    assert [*map(grid.label, grid.configurations)] == ["norm=L2", "noise=4/255 norm=L2", "norm=L1"]
    irregular = section_of(results)
    assert np.isnan(drawn(irregular, "retention")["heat"]).sum() == 12 - len(models)
    assert all(chart.render("svg") for chart in irregular.charts)
    (every,) = (table for table in irregular.tables if table.title.startswith("Every"))
    assert len(every.rows) == len(models)
