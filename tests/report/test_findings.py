import pytest

from report.synthetic import cell, write_run
from spillover.report.cautions import warnings
from spillover.report.findings import finding
from spillover.report.run import ReportedRun


def wrong(count, images=100):
    return [1] * count + [0] * (images - count)


def focus_on(folder, noise, **attacks):
    answers = {cell("clean", "vit"): wrong(0), cell("noise", "vit"): wrong(noise)}
    answers |= {cell(name, "vit"): wrong(count) for name, count in attacks.items()}
    return ReportedRun.of(write_run(folder, wrong(0), answers))


@pytest.mark.parametrize(
    ("noise", "attack", "headline"),
    [
        (5, 40, "The attack carries over, with 40.0% success against 5.0% for noise"),
        (38, 40, "Inconclusive: 40.0% success against 38.0% for noise, which could be chance"),
        (0, 0, "Inconclusive: 0.0% success against 0.0% for noise, which could be chance"),
        (
            40,
            5,
            "The attack does worse than its control, with 5.0% success against 40.0% for noise",
        ),
    ],
)
def test_the_headline_follows_the_test_against_noise(tmp_path, noise, attack, headline):
    found = finding(focus_on(tmp_path, noise, fgsm=attack))
    assert found.headline == headline
    assert "not proof of robustness" in found.paragraphs[-1]


def test_a_small_lead_is_inconclusive(tmp_path):
    text = " ".join(finding(focus_on(tmp_path, 0, bim=40, dim=43)).paragraphs)
    assert "crafted on cnn with dim at ε = 8/255 fooled vit on 43.0%" in text
    assert "bim, reached 40.0%: the difference is inconclusive (+3.0 points" in text


def test_a_lead_that_holm_removes_says_so(tmp_path):
    text = " ".join(finding(focus_on(tmp_path, 40, bim=40, dim=46)).paragraphs)
    assert "inconclusive once the number of comparisons is allowed for (+6.0" in text


def test_a_white_box_result_is_not_transfer(tmp_path):
    answers = {cell("clean", "cnn"): wrong(0), cell("fgsm", "cnn"): wrong(90)}
    found = finding(ReportedRun.of(write_run(tmp_path, wrong(0), answers)))
    assert found.headline == "Transfer was not measured"
    assert "White-box, fgsm reached 90.0% on cnn." in found.paragraphs


def test_a_sound_run_has_no_warnings(tmp_path):
    assert warnings(focus_on(tmp_path, 5, fgsm=40)) == []


def test_warnings(tmp_path):
    answers = {
        cell("clean", "cnn"): wrong(0),
        cell("clean", "vit"): wrong(90),
        cell("clean", "knn"): [-1] * 100,
        cell("fgsm", "cnn"): wrong(10, images=50),
    }
    results = write_run(tmp_path, wrong(0), answers, dead=[0, 1], failures={"svm": "It broke."})
    text = " ".join(warnings(ReportedRun.of(results)))
    for expected in [
        "svm failed, so its results are missing: It broke.",
        "between 50 and 100 images",
        "no clean image was classified right: knn",
        "fewer than 30 images, for vit",
        "100 of 100, by knn",
        "near chance, so success means little, for vit and knn",
        "zero or not finite under fgsm, at worst for 2 of 100 images",
        "no attack reached 50% success on cnn",
    ]:
        assert expected in text
