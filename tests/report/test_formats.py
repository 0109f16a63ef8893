import base64
import csv
import io
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from report.synthetic import EPS, cell, random_run, write_run
from spillover.report.export import export, save_run_outputs
from spillover.report.formats import latex, markdown
from spillover.report.formats.terminal import print_results
from spillover.report.outline import sections
from spillover.report.run import ReportedRun
from spillover.report.sections.transfer import transfer_tables
from spillover.support.errors import InputError
from spillover.support.wording import wrapped

TAG, FORMULA, MATH = "<script>a&b</script>", "=1+1|[red]x[/]", r"_$\oops{$ 5% #^~*"
ACCENTED, CONTROL, PATH = "Žluťoučký façade ß 猫", "a\x1b[2J\r=b", "../../up"
AWKWARD = [TAG, FORMULA, MATH, ACCENTED, CONTROL, PATH]
SHOWN = [*AWKWARD[:4], r"a\x1b[2J\r=b", PATH]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def printed(results, width=80, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    print_results(results, Console(file=stream, width=width))
    stream.seek(0)
    return stream.read()


def headings(results):
    return re.findall(r"<h2>(.*?)</h2>", (results.folder.path / "report.html").read_text("utf-8"))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A run with every section and awkward names everywhere, exported in all formats."""
    results = random_run(
        tmp_path_factory.mktemp("awkward"),
        surrogates=[TAG],
        targets=AWKWARD[1:],
        attacks=[MATH, FORMULA],
        defences=["none", TAG],
        budgets=[EPS, 2 * EPS],
        seeds=[0, 1],
        images=60,
        classes=AWKWARD[:5],
        notes=AWKWARD,
        failures={CONTROL: TAG},
        commands=[f"spillover run --target '{TAG}'"],
        protocol="hog-paper",
        pictures=2,
    )
    export(results)
    return results


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    targets = [f"hog-rbf-svm:cell=8,block=3,orientations={number}" for number in range(10, 50)]
    attacks = ["fgsm", "pgd", "mi-fgsm:steps=16,step=1.6/255"]
    return random_run(tmp_path_factory.mktemp("wide"), targets=targets, attacks=attacks, images=50)


@pytest.fixture
def small(tmp_path):
    answers = {
        cell("clean", "cnn"): [0, 0, 0, 0],
        cell("clean", "vit"): [0, 0, 0, 0],
        cell("clean", "knn"): [0, 0, 1, 1],
        cell("fgsm", "cnn"): [1, 1, 1, 1],
        cell("fgsm", "vit"): [1, 0, 0, 0],
        cell("fgsm", "knn"): [1, 0, 1, 1],
        cell("dim", "cnn"): [1, 1, 1, 1],
        cell("dim", "vit"): [1, 1, 1, 0],
        cell("dim", "knn"): [0, 0, 1, 1],
    }
    return write_run(tmp_path, [0] * 4, answers)


def test_the_transfer_table_has_the_layout_of_papers(small):
    tables = transfer_tables(ReportedRun.of(small))
    tex = re.sub(
        r"\\spilloverstack\{(.*?)\\spilloverdetail\{.*?\}\}", r"\1", latex.document(tables)
    )
    assert r"n right when clean & 4 & 4 & 2 &  \\" in tex
    assert r"cnn & fgsm & 100.0$^*$ & 25.0 & \textbf{50.0} & 37.5 \\" in tex
    assert r" & dim & 100.0$^*$ & \textbf{75.0} & 0.0 & 37.5 \\" in tex


def test_text_formats_are_returned_and_saved(small):
    exported = export(small, "markdown")
    assert exported.text == (small.folder.path / "report.md").read_text("utf-8")
    assert r"| cnn | dim | 100.0\* (51.0–100.0) | **75.0** (30.1–95.4) |" in exported.text
    assert all(file.is_file() for file in exported.files)
    assert export(small, "csv").text == (small.folder.path / "results.csv").read_text("utf-8")
    with pytest.raises(InputError, match="Choose from"):
        export(small, "docx")


def test_the_page_has_every_section_in_order(awkward):
    assert headings(awkward) == [
        *["Threat model", "Transfer", "Attacks and their controls", "Budget and cost"],
        *["Defences", "Damage by class", "Gallery", "Perturbation size", "Warnings", "Notes"],
        "Repeat this run",
    ]


def test_the_gallery_goes_with_the_images(tmp_path):
    results = random_run(tmp_path, attacks=["fgsm"], images=50, pictures=2)
    (gallery,) = [section for section in sections(ReportedRun.of(results)) if section.examples]
    clean, attacked, difference = gallery.examples[0].pictures.values()
    assert (difference == 128 + 15 * (attacked.astype(int) - clean)).all()
    shutil.rmtree(tmp_path / "images")
    save_run_outputs(results)
    assert not {"Gallery", "Defences", "Budget and cost", "Warnings"} & set(headings(results))


@pytest.mark.parametrize(
    "answers",
    [
        {},
        {cell("clean", "vit"): [0, 1]},
        {cell("clean", "vit"): [0, 1], cell("noise", "vit"): [1, 1]},
        {cell("clean", "vit"): [1, 0], cell("noise", "vit"): [1, 0], cell("pgd", "vit"): [1, 0]},
        {cell("clean", "cnn"): [0, 1], cell("clean", "vit"): [0, 1], cell("pgd", "cnn"): [1, 1]},
    ],
)
@pytest.mark.parametrize("study", [{}, {"select": "all-correct"}])
def test_a_run_without_a_transfer_result_is_still_reported(tmp_path, answers, study):
    results = write_run(tmp_path, [0, 1], answers, study=study)
    focus = ReportedRun.of(results)
    save_run_outputs(results)
    outline = sections(focus)
    tex = latex.document([table for section in outline for table in section.tables])
    html = (tmp_path / "report.html").read_text("utf-8")
    for text in [printed(results), html, markdown.document(focus, outline, "figures")]:
        assert re.search("No attack was scored|Transfer was not measured", text)
        assert not re.search(r"\bnan\b", text + tex)


def test_the_page_is_self_contained_and_names_stay_text(awkward):
    html = (awkward.folder.path / "report.html").read_text("utf-8")
    for page in [Page(html), Page(awkward._repr_html_())]:
        assert "script" not in page.tags
        assert set(SHOWN[1:]) <= set(page.texts)
        assert all(source.startswith(("data:", "#")) for source in page.sources)
    drawn = set()
    for source in Page(html).sources:
        if source.startswith("data:image/svg"):
            drawn |= set(ElementTree.fromstring(base64.b64decode(source.split(",")[1])).itertext())
    assert set(SHOWN[:5]) <= drawn


def test_a_legend_keeps_a_leading_underscore(awkward):
    (section,) = [s for s in sections(ReportedRun.of(awkward)) if s.title == "Budget and cost"]
    assert MATH in ElementTree.fromstring(section.charts[0].render("svg")).itertext()


def test_names_stay_text_in_markdown(awkward):
    source = (awkward.folder.path / "report.md").read_text("utf-8")
    page = Page(MarkdownIt().enable("table").render(source))
    assert not {"script", "em", "a"} & page.tags
    assert set(SHOWN) <= set(page.texts)


def test_csv_keeps_names_but_defuses_formulas(awkward):
    with (awkward.folder.path / "results.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["target"] for row in rows} == {TAG, f"'{FORMULA}", MATH, ACCENTED, CONTROL, PATH}
    assert [float(row["success_rate"]) for row in rows] == list(awkward.table.success_rate)
    assert "\x1b" not in export(awkward, "csv").text


def test_each_figure_is_saved_under_a_fixed_name(awkward):
    names = ["transfer", "attacks", "budget", "cost", "defences", "classes", "confusion", "gallery"]
    names += ["examples", "cosine", "visibility"]
    for name in names:
        assert (awkward.folder.path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (awkward.folder.path / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
    assert len(list((awkward.folder.path / "figures").glob("[!.]*"))) == 2 * len(names)


def test_training_images_are_declared_on_every_table_and_chart(awkward):
    for section in sections(ReportedRun.of(awkward)):
        assert all("training images" in table.caption for table in section.tables)
        assert all("training images" in chart.footnote for chart in section.charts)
    for file in awkward.folder.path.glob("**/*.csv"):
        assert set(pd.read_csv(file).protocol) == {"hog-paper"}


def test_a_selection_is_declared_with_its_count(tmp_path):
    answers = {cell("clean", "vit"): [0, 0, 1], cell("fgsm", "vit"): [1, 0, 1]}
    results = write_run(tmp_path, [0] * 3, answers, study={"select": "all-correct"})
    assert "only the 2 of 3 images that every model gets right" in printed(results, width=200)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(("run", "packages"), [("awkward", ""), ("wide", ",graphicx")])
def test_latex_compiles_and_fits_the_page(run, packages, request, tmp_path):
    outline = sections(ReportedRun.of(request.getfixturevalue(run)))
    tables = latex.document([table for section in outline for table in section.tables])
    preamble = rf"\documentclass{{article}}\usepackage{{booktabs{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\n\\end{{document}}\n", "ascii")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert "Float too large" not in log
    assert not re.findall(r"Overfull \\hbox \(\d\d+\.", log)


def test_seven_targets_fit_one_latex_table(tmp_path):
    targets = [f"inception_resnet_v{number}.tf_in1k" for number in range(6)]
    results = random_run(tmp_path, surrogates=["inception_v3.tv_in1k"], targets=targets)
    tex = latex.document(transfer_tables(ReportedRun.of(results)))
    assert tex.count(r"\begin{table*}") == 1
    assert r"inception\_resnet\_v0.tf\_in1k &" in tex


def test_latex_spells_accents_and_marks_what_it_cannot():
    assert latex.escape("é_ç---猫") == r"\'{e}\_\c{c}-{}-{}-{[U+732B]}"


def test_the_terminal_reads_no_markup_or_control_character(awkward):
    text = printed(awkward, width=200)
    assert all(name in text for name in SHOWN)
    assert "\x1b" not in text
    assert "eps = 8/255" in printed(awkward, encoding="ascii")


@pytest.mark.parametrize("run", ["small", "wide"])
def test_the_terminal_cuts_nothing_at_80_columns(run, request):
    results = request.getfixturevalue(run)
    text = printed(results)
    assert max(map(len, text.splitlines())) <= 80
    assert " \n" not in text
    words = set(text.split())
    for row in results.table.query("attack != 'clean'").itertuples():
        star = "*" if row.target == "cnn" else ""
        interval = f"{100 * row.success_low:.1f}–{100 * row.success_high:.1f}"
        assert {row.target, row.attack, f"{100 * row.success_rate:.1f}{star}", interval} <= words


def test_reports_import_no_torch_and_matplotlib_only_to_draw(small):
    script = """
import sys
from rich.console import Console
from spillover import Results
from spillover.report import export
from spillover.report.formats import terminal
run = Results.open(sys.argv[1])
terminal.print_results(run, Console())
export.export(run, "csv")
assert "matplotlib" not in sys.modules
export.save_run_outputs(run)
assert not {"torch", "matplotlib.pyplot"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, small.folder.path], check=True)


def test_a_label_is_not_broken_inside_a_number():
    assert wrapped("ft-pgd (mean 0.9990)", 16) == ["ft-pgd (mean", "0.9990)"]
    assert wrapped("resnet18.a1_in1k", 10) == ["resnet18.", "a1_in1k"]
