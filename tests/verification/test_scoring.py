import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torch import nn

import tiny
from driving import as_floats
from spillover.data.imageset import ImageSet
from spillover.study.training import train_model
from spillover.support.errors import InputError, ModelError
from spillover.support.progress import Progress
from spillover.verification.verify import verify

# The models call an image bright above level 127. With ε = 10/255, the first image is flipped
# within the budget, the second only past it, and the last is wrong even when clean.
CLEAN, CHANGED = [120, 100, 200, 200, 130], [130, 140, 195, 190, 135]
LABELS = [0, 0, 1, 1, 0]


def flat(levels):
    return np.broadcast_to(np.reshape(levels, (-1, 1, 1, 1)), (len(levels), 4, 4, 3))


class Brightness(nn.Module):
    def forward(self, images):
        return images.mean((1, 2, 3))[:, None] - 0.5


def by_index(pixels):
    return (pixels.mean((1, 2, 3)) > 127).astype(int)


def by_name(pixels):
    return np.array(["dark", "light"])[by_index(pixels)]


def scores(clean, target, eps="10/255", **settings):
    result = verify(clean, flat(CHANGED), eps, targets=target, quiet=True, **settings)
    return result.scores.set_index("images"), str(result)


@pytest.mark.parametrize("target", [Brightness(), by_index, by_name])
@pytest.mark.parametrize(("norm", "eps"), [("linf", "10/255"), ("l2", 10.01 * 48**0.5 / 255)])
def test_success_counts_the_images_that_were_right_when_clean(target, norm, eps):
    clean = ImageSet.from_arrays(flat(CLEAN), LABELS, class_names=["dark", "light"])
    table, text = scores(clean, target, eps, norm=norm)
    assert table.accuracy.to_dict() == {"clean": 0.8, "submitted": 0.4, "clipped": 0.6}
    for version, fooled in [("submitted", 2), ("clipped", 1)]:
        row = table.loc[version]
        assert (row.n, row.n_correct, row.success_rate) == (5, 4, fooled / 4)
        wilson = binomtest(fooled, 4).proportion_ci(method="wilson")
        assert (row.success_low, row.success_high) == pytest.approx(tuple(wilson))
    assert "success  50.0% (95% interval 15.0–85.0, n = 4)" in text
    assert "model-labelled" not in text


@pytest.mark.parametrize("target", [Brightness(), by_index, by_name])
def test_without_labels_the_clean_prediction_stands_in(target):
    table, text = scores(flat(CLEAN), target)
    assert table.success_rate.to_dict() == {"clean": 0, "submitted": 0.4, "clipped": 0.2}
    assert table.model_labelled.all()
    assert "model-labelled" in text


def test_targeted_success():
    clean = ImageSet.from_arrays(flat(CLEAN), LABELS, target_labels=[2, 1, 0, 0, 1])
    table, _ = scores(clean, by_index, targeted=True)
    assert table.success_rate.to_dict() == {"clean": 0, "submitted": 0.25, "clipped": 0}
    with pytest.raises(InputError, match="needs each image's target class"):
        scores((flat(CLEAN), LABELS), by_index, targeted=True)


def test_labels_that_count_from_one_stop_the_scores():
    clean = flat(CLEAN), np.add(LABELS, 1)
    with pytest.raises(InputError, match="--label-base 1"):
        scores(clean, by_index)
    assert scores(clean, by_index, label_base=1)[0].accuracy["clean"] == 0.8


def test_mixed_sizes_and_pairs_that_cannot_be_compared(save, tmp_path):
    for name, size, old, new in [("dark/a", 4, 120, 130), ("light/b", 6, 200, 190)]:
        save(f"clean/{name}.png", np.full((size, size), old))
        save(f"adv/{name}.png", np.full((size, size), new))
    save("clean/dark/alone.png", np.zeros((4, 4)))
    arguments = tmp_path / "clean", tmp_path / "adv", "10/255"
    with pytest.raises(InputError, match="--size"):
        verify(*arguments, targets=by_name)
    result = verify(*arguments, targets=[by_name, lambda pixels: by_name(pixels)], size=4)
    assert not result.passed
    submitted = result.scores.query("images == 'submitted'")
    assert submitted[["n", "success_rate"]].to_numpy().tolist() == [[2, 0.5], [2, 0.5]]
    assert "Only the 2 pairs" in str(result)


def test_targets_that_cannot_score():
    with pytest.raises(InputError, match="spillover train"):
        scores(flat(CLEAN), "hog-knn")
    with pytest.raises(ModelError, match="broken failed: ZeroDivisionError"):
        scores(flat(CLEAN), {"broken": lambda pixels: 1 / 0})


def test_images_that_a_target_was_fitted_on_are_left_out(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 250, (12, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(12) % 2
    train_model("hog-tree", (pixels[:8], labels[:8]), tmp_path / "tree", Progress(quiet=True))
    result = verify(
        (pixels, labels), pixels + 1, "1/255", targets=tmp_path / "tree", allow_chance=True
    )
    assert result.scores.n.tolist() == [4, 4, 4]
    assert "was trained on 8 of the images" in str(result)


def test_the_callers_modes_and_random_state_are_kept_apart():
    modes = set()

    class Watcher(Brightness):
        def forward(self, images):
            torch.rand(1)
            return super().forward(images)

    target = Watcher()
    target.register_forward_hook(lambda *_: modes.add(torch.is_autocast_enabled("cpu")) or None)
    before = torch.get_rng_state()
    with torch.autocast("cpu"):
        scores((flat(CLEAN), LABELS), target, device="cpu")
    assert modes == {False}
    assert torch.equal(before, torch.get_rng_state())


def test_an_ensemble_scores_as_its_mean_logits():
    pixels, labels = tiny.make_images(12)
    spec = f"{tiny.__file__}:first+{tiny.__file__}:second"
    result = verify((pixels, labels), pixels, "1/255", targets=spec, quiet=True)
    logits = tiny.first(as_floats(pixels)) + tiny.second(as_floats(pixels))
    assert result.scores.accuracy[0] == np.mean(logits.argmax(1).numpy() == labels)
    with pytest.raises(InputError, match="hog-knn has to be trained first"):
        verify(pixels, pixels, "1/255", targets=f"{spec}+hog-knn", quiet=True)


def test_the_verdict_names_the_budget_that_floats_were_held_to():
    clean = flat([0.5])
    verdict = str(verify(clean, clean + 0.03, 0.03, quiet=True)).splitlines()[-1]
    assert verdict == "PASSED: 1 image within L∞ ε = 7.65/255. The largest change is 7.65/255."
    assert str(verify(clean, clean, 0.03, quiet=True)).endswith("change is 0/255.")


def test_an_ensemble_is_not_scored_on_any_members_training_images(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 250, (12, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(12) % 2
    for name, rows in ("a", slice(4)), ("b", slice(4, 8)):
        data = pixels[rows], labels[rows]
        train_model("hog-linear-svm", data, tmp_path / name, Progress(quiet=True))
    spec = f"{tmp_path / 'a'}+{tmp_path / 'b'}"
    result = verify((pixels, labels), pixels + 1, "1/255", targets=spec, allow_chance=True)
    assert result.scores.n.tolist() == [4, 4, 4]
