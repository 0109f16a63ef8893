from xml.etree import ElementTree

import pytest
import torch

import spillover as sp
import tiny
from driving import as_floats
from spillover.auditing.record import Question
from spillover.auditing.verdict import judge
from spillover.report.export import export

PIXELS, LABELS = tiny.make_images(66)
STURDY = tiny.Matcher(0)
STURDY.templates.copy_(torch.tensor(tiny.PATTERNS).permute(0, 3, 1, 2).flatten(1))


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.setattr("spillover.report.export.sections", lambda _run: [])

    def audit(target, out, rows=slice(48), **changes):
        options = {"surrogates": {"first": tiny.first}, "train": (PIXELS[60:], LABELS[60:])}
        options |= {"eps": ["1/255", "4/255"], "defences": [], "queries": 2, "quiet": True}
        data = PIXELS[rows], LABELS[rows]
        return sp.audit({"mine": target}, data, tmp_path / out, **options | changes)

    return audit


def outcomes(results):
    cases = ElementTree.fromstring(export(results, "junit").text.encode()).iter("testcase")
    return [next((part.tag for part in case if part.tag != "system-out"), "pass") for case in cases]


def test_only_a_release_that_is_measurably_worse_fails(audit, tmp_path):
    audit(STURDY, "old")
    worse = audit(tiny.second, "worse", baseline=tmp_path / "old")
    assert (worse.verdict.gate, outcomes(worse)) == ("fail", ["pass", "failure"])
    accuracies = [
        each.exposure.query("attacker == 'any'").adversarial_accuracy.iloc[1]
        for each in (worse, sp.Results.open(tmp_path / "old"))
    ]
    assert worse.baseline.difference.iloc[2] == pytest.approx(accuracies[0] - accuracies[1])

    # Images are paired by their content, whatever their order.
    same = audit(STURDY, "same", slice(47, None, -1), baseline=tmp_path / "old")
    assert (same.verdict.gate, set(same.baseline.difference)) == ("pass", {0})
    (tmp_path / "old" / "manifest.json").unlink()
    assert sp.Results.open(tmp_path / "worse").verdict.gate == "fail"


def test_a_comparison_that_shows_nothing_never_passes(audit, tmp_path):
    audit(STURDY, "old", slice(15))
    apart = audit(STURDY, "apart", slice(15, 30), baseline=tmp_path / "old")
    assert (apart.verdict.gate, outcomes(apart)) == ("inconclusive", ["error", "error"])
    weak = audit(tiny.indices, "weak", slice(15), baseline=tmp_path / "old")
    assert weak.verdict.gate == "inconclusive"
    for out, change, cause in [("old", {}, "new folder"), ("new", {"eps": "2/255"}, "same --eps")]:
        with pytest.raises(sp.InputError, match=cause):
            audit(STURDY, out, baseline=tmp_path / "old", **change)


def test_junit_is_for_audits_and_has_a_case_for_each_budget(audit, run):
    assert outcomes(audit(tiny.second, "gated", fail_above=0.4)) == ["pass", "failure"]
    with pytest.raises(sp.InputError, match="not an audit"):
        export(run(), "junit")


def test_a_side_that_hides_its_weights_gains_nothing_by_that(audit, tmp_path):
    def served(pixels):
        return tiny.first(as_floats(pixels)).detach().numpy()

    usual = {"rows": slice(30), "queries": 500, "eps": ["4/255"], "surrogates": [tiny.third]}
    audit(served, "function", **usual), audit(tiny.first, "module", **usual)
    for target, baseline in (served, "module"), (tiny.first, "function"):
        verdict = audit(target, f"after {baseline}", baseline=tmp_path / baseline, **usual).verdict
        assert (verdict.gate, "Only one" in verdict.incomparable.cause) == ("inconclusive", True)


def test_a_side_with_an_easier_question_gains_nothing_by_that(audit, tmp_path, monkeypatch):
    def ask(kind, alternatives):
        question = Question(kind=kind, alternatives=alternatives)
        monkeypatch.setattr(Question, "put_to_target", lambda _manifest: question)

    ask("originals", 100)
    audit(STURDY, "old")
    same = audit(STURDY, "same", baseline=tmp_path / "old")
    worse = audit(tiny.second, "worse", baseline=tmp_path / "old")
    for question, gates in [
        (("originals", 100), ["pass", "fail"]),
        (("originals", 50), ["inconclusive", "fail"]),
        (("originals", 200), ["pass", "inconclusive"]),
        (("classes", 0), ["inconclusive", "inconclusive"]),
    ]:
        ask(*question)
        assert [judge(each).gate for each in (same, worse)] == gates
