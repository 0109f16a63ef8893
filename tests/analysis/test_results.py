import math

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from report.synthetic import EPS, cell, random_run, write_run
from spillover.analysis.results import Results
from spillover.support.errors import InputError

ZEROS = [0] * 6


def only(frame, **values):
    for column, value in values.items():
        frame = frame[frame[column] == value]
    (row,) = frame.itertuples()
    return row


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return random_run(folder, surrogates=("cnn", "vit"), seeds=(0, 1), shuffled=True, images=60)


def test_success_is_a_share_of_the_images_right_when_clean(tmp_path):
    answers = {cell("clean", "vit"): [0, 0, 0, 0, 1, 1], cell("fgsm", "vit"): [1, -1, -2, 0, 0, 1]}
    row = only(write_run(tmp_path, ZEROS, answers, dead=[1, 2]).table, attack="fgsm")
    assert (row.n, row.n_correct, row.successes, row.success_rate) == (6, 4, 2, 0.5)
    wilson = proportion_confint(2, 4, method="wilson")
    assert (row.success_low, row.success_high) == pytest.approx(wilson)
    assert (row.clean_accuracy, row.adversarial_accuracy, row.success_all) == (4 / 6, 2 / 6, 3 / 6)
    assert (row.retention, row.relative_drop) == (0.5, 0.5)
    assert (row.abstentions, row.dead_gradients, row.gradient_passes) == (1, 2, 4)


def test_targeted_success_needs_the_target_class(tmp_path):
    answers = {cell("clean", "vit"): [0, 0, 0, 0, 0, 2], cell("fgsm", "vit"): [2, 1, -1, 0, 2, 2]}
    row = only(write_run(tmp_path, ZEROS, answers, target_labels=[2] * 6).table, attack="fgsm")
    assert (row.success_rate, row.success_all) == (2 / 5, 3 / 6)


def test_success_is_undefined_if_nothing_was_right(tmp_path):
    answers = {cell("clean", "vit"): [1] * 6, cell("fgsm", "vit"): [1] * 6}
    row = only(write_run(tmp_path, ZEROS, answers).table, attack="fgsm")
    assert np.isnan([row.success_rate, row.success_low, row.success_high, row.retention]).all()


def test_cells_pair_by_id_with_their_own_seed_and_defence(tmp_path):
    answers = {
        cell("clean", "vit"): ZEROS,
        cell("clean", "vit", defence="jpeg"): ZEROS,
        cell("clean", "vit", defence="jpeg", seed=1): [1, 1, 0, 0, 0, 0],
        cell("fgsm", "vit", defence="jpeg", seed=1): {5: 1, 0: 1, 3: 0},
        cell("fgsm", "no clean cell"): ZEROS,
    }
    row = only(write_run(tmp_path, ZEROS, answers).table, attack="fgsm")
    assert (row.n, row.n_correct, row.success_rate) == (3, 2, 0.5)


def test_all_correct_keeps_the_images_that_every_model_gets_right(tmp_path):
    answers = {
        cell("clean", "cnn"): [1, 0, 0, 0, 0, 0],
        cell("clean", "vit"): [0, 1, 0, 0, 0, 0],
        cell("clean", "vit", defence="jpeg"): [0, 0, 1, 0, 0, 0],
        cell("clean", "vit", seed=1): [0, 0, 0, 1, 0, 0],
        cell("fgsm", "vit"): [1, 1, 1, 0, 0, 0],
    }
    results = write_run(tmp_path, ZEROS, answers, study={"select": "all-correct"})
    row = only(results.table, attack="fgsm")
    assert (row.n, row.n_correct, row.success_rate) == (4, 4, 0.25)
    assert only(results.distances).n == 4


def test_the_table_matches_a_plain_join(run):
    rows = run.predictions
    keys = ["seed", "defence", "target", "id"]
    right = rows[(rows.attack == "clean") & (rows.prediction == rows.label)][keys]
    paired = rows.merge(right, on=keys).eval("fooled = prediction != label")
    cells = ["surrogate", "attack", "eps", "seed", "defence", "target"]
    expected = paired.groupby(cells, observed=True).fooled.mean()
    assert run.table.set_index(cells).success_rate.to_dict() == pytest.approx(expected.to_dict())
    listed = [(s.attack, c.target) for s in run.manifest.sets for c in s.cells]
    assert list(zip(run.table.attack, run.table.target, strict=True)) == listed


def test_seeds_are_pooled_with_their_spread(run):
    rates = run.table.query("surrogate == 'cnn' and attack == 'fgsm' and target == 'vit'")
    row = only(run.seeds, surrogate="cnn", attack="fgsm", target="vit")
    assert (row.seeds, row.n, row.n_correct) == (2, 60, rates.n_correct.iloc[0])
    assert row.success_rate == pytest.approx(rates.success_rate.mean())
    assert row.seed_std == pytest.approx(rates.success_rate.std())


def test_transfer_means_leave_out_the_surrogate_even_for_noise(run):
    for attack, source in [("fgsm", "vit"), ("noise", "")]:
        mean = only(run.transfer_means, surrogate="vit", attack=attack)
        target = only(run.seeds, surrogate=source, attack=attack, target="hog-knn")
        assert (mean.targets, mean.success_rate) == (1, target.success_rate)
    rates = run.seeds.query("surrogate == 'cnn' and attack == 'fgsm' and target != 'cnn'")
    mean = only(run.transfer_means, surrogate="cnn", attack="fgsm")
    assert mean.success_rate == pytest.approx(rates.success_rate.mean())


def test_comparisons_are_corrected_across_the_table(run):
    table = run.comparisons
    assert len(table) == 2 * (2 + 2 + 1)
    assert list(table.p_holm) == pytest.approx(multipletests(table.p_value, method="holm")[1])
    row = only(table, surrogate="cnn", attack="fgsm", against="mi-fgsm")
    assert row.verdict == "lower"
    assert run.compare("mi-fgsm", "fgsm", surrogate="cnn") == pytest.approx(
        (-row.difference, -row.high, -row.low, row.p_value, row.n)
    )
    assert len(run.target_comparisons) == (2 + 1) * 2 * 2


def test_compare_uses_only_shared_images(tmp_path):
    answers = {
        cell("clean", "vit"): ZEROS,
        cell("a", "vit"): [1, 1, 1, 0, 1, 1],
        cell("b", "vit"): [0, 0, 1, 0],
    }
    result = write_run(tmp_path, ZEROS, answers).compare("a", "b", eps=0.0314)
    assert (result.difference, result.p_value, result.n) == (0.5, 0.5, 4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"surrogate": "cn"}, "Did you mean 'cnn'"),
        ({"targets": ["resnet"]}, "Unknown target 'resnet'"),
        ({"defence": "jpeg"}, "Unknown defence"),
        ({"eps": 2 * EPS}, "budgets that 'fgsm' used: 8/255"),
    ],
)
def test_compare_names_what_the_run_lacks(run, mistake, message):
    with pytest.raises(InputError, match=message):
        run.compare("fgsm", "noise", **{"surrogate": "cnn"} | mistake)


def test_the_worst_case_is_taken_for_each_image(tmp_path):
    answers = {
        cell("clean", "vit"): [0, 0, 0, 0, 0, 1],
        cell("noise", "vit"): [0, 0, 0, 1, 0, 0],
        cell("a", "vit"): [1, 1, 0, 0, 0, 1],
        cell("b", "vit"): [0, 1, 1, 0, 0, 0],
        cell("a", "vit", surrogate="vit"): [1] * 6,
    }
    row = only(write_run(tmp_path, ZEROS, answers).worst_case, white_box=False)
    assert (row.attacks, row.success_rate, row.adversarial_accuracy) == (2, 3 / 5, 2 / 6)


def test_a_defence_cannot_gain_by_losing_the_hard_images(tmp_path):
    answers = {
        cell("clean", "vit"): ZEROS,
        cell("clean", "vit", defence="blur"): [1, 1, 1, 1, 0, 0],
        cell("a", "vit"): [1, 1, 1, 0, 0, 0],
        cell("a", "vit", defence="blur"): [1, 1, 1, 1, 0, 0],
        cell("never met blur", "vit"): [1] * 6,
    }
    results = write_run(tmp_path, ZEROS, answers)
    assert only(results.table, attack="a", defence="blur").success_rate == 0
    for ranked in (results.defences, results.defence_means):
        assert list(ranked.defence) == ["none", "blur"]
        assert list(ranked.adversarial_accuracy) == pytest.approx([3 / 6, 2 / 6])
        blur = only(ranked, rank=2)
        assert (blur.clean_cost, blur.difference) == pytest.approx((4 / 6, -1 / 6))
        assert list(ranked.verdict) == ["", "inconclusive"]


def test_classes_match_scikit_learn(tmp_path):
    random = np.random.default_rng(0)
    labels, attacked = random.integers(0, 4, 200), random.integers(-2, 4, 200)
    results = write_run(
        tmp_path, labels, {cell("clean", "vit"): labels, cell("fgsm", "vit"): attacked}
    )
    table = results.per_class("fgsm", "vit")
    expected = precision_recall_fscore_support(labels, attacked, labels=range(4))
    np.testing.assert_allclose(table[["precision", "recall", "f1", "n"]].T, expected)
    assert (table.clean_f1 == 1).all()
    matrix = results.confusion("fgsm", "vit")
    assert list(matrix.columns[3:]) == ["class 3", "(other class)", "(abstained)"]
    expected = confusion_matrix(labels, attacked, labels=[0, 1, 2, 3, -2, -1])
    np.testing.assert_array_equal(matrix, expected[:4])


def test_unchanged_images_do_not_make_psnr_infinite(tmp_path):
    answers = {cell("clean", "vit"): ZEROS, cell("fgsm", "vit"): ZEROS}
    row = only(write_run(tmp_path, ZEROS, answers, dead=[0, 1, 2]).distances)
    assert (row.psnr, row.unchanged, row.dead_gradients) == (30, 3, 3)
    assert math.isclose(row.linf, EPS / 2, rel_tol=1e-6)
    assert math.isclose(row.linf_max, EPS, rel_tol=1e-6)


def test_damaged_predictions_say_what_to_do(tmp_path):
    random_run(tmp_path, images=5).folder.predictions_file.write_bytes(b"cut short")
    with pytest.raises(InputError, match="Run its command again"):
        Results.open(tmp_path)


def test_repr(run):
    assert "60 images, 2 attacks, 3 models" in repr(run)
