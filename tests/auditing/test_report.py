"""An audit's opening, on a run whose lost images are written out as sets of numbers."""

import json
import re

import pandas as pd
import pytest
from scipy.stats import binomtest

from report.synthetic import EPS, cell, random_run, write_run
from report.test_formats import headings, printed
from spillover.auditing.record import AuditRecord
from spillover.report.audit import exposure
from spillover.report.cautions import warnings
from spillover.report.export import export
from spillover.report.outline import opening, sections
from spillover.report.run import ReportedRun
from spillover.support.errors import InputError

JPEG, SMALL = "jpeg:quality=50", EPS / 2
FACTS = {
    "square": {"queries": 500},
    "via jpeg": {"through": JPEG},
    "via blur": {"through": "blur"},
}


def lost(*spans):
    """Answers for 110 images of class 0. The last ten are wrong even when clean."""
    numbers = {number for span in (*spans, range(100, 110)) for number in span}
    return [int(number in numbers) for number in range(110)]


def audited(folder, fail_above=None, without=()):
    answers = {cell("clean", "cnn"): lost(), cell("dim", "cnn"): lost(range(100))}
    for attack, surrogate, eps, by_defence in [
        ("clean", "", 0, {"none": [], JPEG: [range(96, 100)], "blur": []}),
        ("noise", "", SMALL, {"none": [range(5)]}),
        ("dim", "cnn", SMALL, {"none": [range(10)], JPEG: [range(5)], "blur": [range(10)]}),
        ("apgd", "mine", SMALL, {"none": [range(10)], JPEG: [range(5)], "blur": [range(10)]}),
        ("noise", "", EPS, {"none": [range(14)]}),
        ("dim", "cnn", EPS, {"none": [range(20)], JPEG: [range(10)], "blur": [range(20)]}),
        ("square", "mine", EPS, {"none": [range(10, 40)], JPEG: [], "blur": [range(10, 40)]}),
        ("apgd", "mine", EPS, {"none": [range(60)], JPEG: [], "blur": [range(30, 58)]}),
        ("via jpeg", "mine", EPS, {"none": [range(55, 65)], JPEG: [range(5, 64)]}),
        ("via blur", "mine", EPS, {"none": [range(65, 70)], "blur": [range(70)]}),
    ]:
        for defence, spans in by_defence.items() if attack not in without else ():
            answers[cell(attack, "mine", surrogate, eps, defence=defence)] = lost(*spans)
    audit = AuditRecord(target="mine", untested=["Patches & stickers."], fail_above=fail_above)
    return write_run(folder, [0] * 110, answers, facts=FACTS, audit=audit)


def words(results):
    return " ".join(opening(ReportedRun.of(results)).paragraphs)


def test_exposure_is_each_images_worst_case_by_attacker(tmp_path):
    results = audited(tmp_path)
    rates = results.exposure.set_index(["eps", "attacker"]).success_rate
    assert dict(rates[SMALL]) == {"any": 0.1, "transfer": 0.1, "white-box": 0.1, "noise": 0.05}
    assert dict(rates[EPS]) == pytest.approx(
        {"any": 0.7, "transfer": 0.2, "queries": 0.3, "white-box": 0.7, "noise": 0.14}
    )
    assert exposure(results) == pytest.approx(0.7)
    assert "Plain noise of the same size gets 14.0%, which explains 20% of" in words(results)


def test_an_image_that_only_a_control_fools_is_lost(tmp_path):
    answers = {}
    for attack, surrogate, eps, undefended, defended in [
        ("clean", "", 0, [], []),
        ("noise", "", EPS, range(5, 30), range(50, 60)),
        ("dim", "cnn", EPS, range(10), range(5)),
        ("shuffled(dim)", "cnn", EPS, range(25, 40), range(58, 62)),
    ]:
        answers[cell(attack, "mine", surrogate, eps)] = lost(undefended)
        answers[cell(attack, "mine", surrogate, eps, defence=JPEG)] = lost(defended)
    results = write_run(tmp_path, [0] * 110, answers, audit=AuditRecord(target="mine"))
    rows = results.exposure.set_index("attacker")
    assert dict(rows.success_rate) == pytest.approx({"any": 0.4, "transfer": 0.1, "noise": 0.25})
    assert rows.difference["any"] == pytest.approx(0.1 - 0.25)
    (row,) = results.mitigations.itertuples()
    assert (110 * row.undefended_accuracy, 110 * row.adversarial_accuracy) == pytest.approx(
        (60, 83)
    )


def test_a_mitigation_meets_the_unaware_and_the_aware_attacker(tmp_path):
    results = audited(tmp_path)
    rows = results.mitigations.set_index(["eps", "defence", "attacker"]).sort_index()
    counts = 110 * rows[["undefended_accuracy", "adversarial_accuracy", "clean_change"]]
    assert list(counts.loc[EPS, JPEG, "unaware"]) == pytest.approx([40, 90, -4])
    # The unaware attack's images 0 to 4 count for the aware attacker too.
    assert list(counts.loc[EPS, JPEG, "aware"]) == pytest.approx([35, 36, -4])
    assert list(counts.loc[EPS, "blur", "aware"]) == pytest.approx([35, 30, 0])
    assert rows.p_value[EPS, "blur", "aware"] == pytest.approx(binomtest(0, 5).pvalue)
    assert set(rows.loc[SMALL].index.get_level_values("attacker")) == {"unaware"}
    assert f"1 of 2 measurably helps. Behind {JPEG} accuracy under attack rises" in words(results)
    assert "Against one who knows of it, no mitigation measurably helps" in words(results)


def test_an_untested_aware_attacker_is_not_called_beaten(tmp_path):
    results = audited(tmp_path, without=["via jpeg", "via blur"])
    assert "No mitigation was tested against an aware attacker." in words(results)


@pytest.mark.parametrize(
    ("limit", "verdict", "close"),
    [(0.2, "fails", False), (0.69, "fails", True), (0.79, "passes", False), (1, "passes", False)],
)
def test_the_gate_is_stated_as_the_command_decides_it(tmp_path, limit, verdict, close):
    results = audited(tmp_path, fail_above=limit)
    assert words(results).startswith(f"The gate {verdict}: the exposure of 70.0%")
    assert (exposure(results) > limit) == (verdict == "fails")
    assert ("other images could change" in words(results)) == close


@pytest.mark.parametrize("limit", [0.7, 0.78])
def test_a_limit_inside_the_interval_is_inconclusive_in_every_first_line(tmp_path, limit):
    assert limit < binomtest(70, 100).proportion_ci(method="wilson").high < 0.79
    results = audited(tmp_path, fail_above=limit)
    export(results)
    with pytest.raises(InputError, match="inconclusive"):
        exposure(results)
    texts = [(tmp_path / name).read_text("utf-8") for name in ("report.md", "tables.tex")]
    page = (tmp_path / "report.html").read_text("utf-8")
    texts += [page.partition("<h1>")[2], (tmp_path / "audit.json").read_text(), printed(results)]
    for first_line in (text.splitlines()[0] for text in texts):
        assert re.search("Inconclusive: The limit .* inside .* Give .*data more images", first_line)
    assert pd.read_csv(tmp_path / "results.csv").audit.str.startswith("Inconclusive").all()
    assert "The gate passes" not in page


def test_audit_json_holds_the_verdict_and_each_budgets_exposure(tmp_path):
    export(audited(tmp_path, fail_above=0.9), "csv")
    stored = json.loads((tmp_path / "audit.json").read_text())
    low, high = binomtest(70, 100).proportion_ci(method="wilson")
    assert (stored["verdict"], stored["not_tested"]) == ("pass", ["Patches & stickers."])
    assert [row["eps"] for row in stored["exposure"]] == [SMALL, EPS]
    assert stored["exposure"][1] == pytest.approx(
        {"eps": EPS, "rate": 0.7, "low": low, "high": high, "n": 100}
    )


@pytest.mark.parametrize(
    ("apgd", "square", "dead", "limit", "gate", "cause"),
    [
        (lost(range(10)), lost(range(1, 12)), [], 0.5, "pass", None),
        (lost(range(10)), lost(range(14)), [], 0.5, "inconclusive", "may be masked"),
        (lost(range(30)), lost(range(30, 40)), [], 0.6, "inconclusive", "may be masked"),
        (lost(range(10)), lost(range(60)), [], 0.5, "fail", "may be masked"),
        (lost(range(10)), lost(range(14)), [], None, None, "may be masked"),
        (lost(range(10)), lost(), range(14), 0.5, "pass", None),
        (lost(range(10)), lost(), range(14), 0.18, "inconclusive", "not finite on 4 images"),
        (lost(range(10)), lost(), range(20), None, None, "not finite on 10 images"),
        ([-3] * 20 + lost()[20:], lost(), [], 0.5, "inconclusive", "no answer on 20"),
    ],
)
def test_an_attack_that_did_not_work_is_no_evidence(
    tmp_path, apgd, square, dead, limit, gate, cause
):
    answers = {cell("clean", "mine"): lost()}
    answers |= {cell("apgd", "mine", "mine"): apgd, cell("square", "mine", "mine"): square}
    audit = AuditRecord(target="mine", fail_above=limit)
    results = write_run(tmp_path, [0] * 110, answers, dead=dead, facts=FACTS, audit=audit)
    headline = opening(ReportedRun.of(results)).headline
    assert results.verdict.gate == gate
    assert ("at least" in headline) == bool(cause)
    assert (cause or "") in headline


def test_an_unmeasured_exposure_never_passes(tmp_path):
    answers = {cell("clean", "mine"): [1, 1], cell("dim", "mine"): [1, 1]}
    results = write_run(tmp_path, [0, 0], answers, audit=AuditRecord(target="mine", fail_above=0.5))
    with pytest.raises(InputError, match="was not measured"):
        exposure(results)
    assert "The gate cannot pass." in printed(results, width=200)
    assert not re.search(r"\bnan\b", export(results, "markdown").text)


def test_every_format_opens_with_what_the_owner_needs(tmp_path):
    results = audited(tmp_path, fail_above=0.5)
    export(results)
    assert headings(results)[:3] == ["Exposure", "Mitigations", "Threat model"]
    assert "Defences" not in headings(results)
    files = [(tmp_path / name).read_text("utf-8") for name in ("report.html", "report.md")]
    latex = (tmp_path / "tables.tex").read_text("ascii").replace(r"$\times$", "×")
    for text in [*files, latex, printed(results, width=1000), results._repr_html_()]:
        for expected in ["mine can be fooled on 70.0", "The gate fails", "8 × 8 pixels"]:
            assert expected in text
        assert all(part in text for part in ("stickers.", "unaware", "explains"))
    assert {"exposure.csv", "mitigations.csv"} <= {f.name for f in (tmp_path / "tables").iterdir()}
    assert max(map(len, printed(results).splitlines())) <= 80


def test_queries_are_not_called_white_box(tmp_path):
    focus = ReportedRun.of(audited(tmp_path, without=["apgd", "via jpeg", "via blur"]))
    assert "white-box" not in set(focus.results.exposure.attacker)
    assert not any("Even white-box" in warning for warning in warnings(focus))
    (facts,) = (dict(section.facts) for section in sections(focus) if section.facts)
    assert facts["Access"] == "The gradients of cnn. The scores of mine, up to 500 times an image."


def test_model_labelled_data_is_declared_everywhere(tmp_path):
    focus = ReportedRun.of(random_run(tmp_path, labelled_by="cnn"))
    assert any("model-labelled" in text and "cnn" in text for text in warnings(focus))
    for section in sections(focus):
        assert all("agreeing with cnn" in table.caption for table in section.tables)
