"""The eight guarantees, each through a whole run."""

import copy
import random
import shutil
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest
from torch import nn
from torchvision.datasets import ImageFolder

import spillover as sp
import tiny
from driving import as_floats, cell, pixels_of, predictions, saved_images
from spillover.data.loading import open_images
from spillover.models.network import Network
from spillover.report.export import save_run_outputs
from spillover.sources.checks.chance import check_above_chance
from spillover.sources.size import choose_size


def read_set(results, photos, attack):
    """The clean and the changed pixels of a set, with the images' ids and labels."""
    record = next(record for record in results.manifest.sets if record.attack == attack)
    listed = results.folder.read_images()
    clean = np.stack([pixels_of(photos / f"{name}.png") for name in listed.id])
    changed = np.stack([pixels_of(results.folder.image(record, name)) for name in listed.id])
    return clean.astype(int), changed.astype(int), list(listed.id), listed.label.to_numpy()


def answers(model, pixels):
    return model(as_floats(pixels)).argmax(1).numpy()


@pytest.mark.parametrize(
    ("asked", "own", "model", "expected"),
    [
        (None, [(32, 32)], (224, 224), (32, 32)),
        (None, [(336, 300)], (224, 224), (336, 300)),
        (None, [(337, 337)], (224, 224), (224, 224)),
        (None, [(32, 32), (32, 48)], (224, 224), (224, 224)),
        (None, [(999, 999)], None, (999, 999)),
        (64, [(32, 32)], (224, 224), (64, 64)),
    ],
)
def test_a_study_has_one_size(asked, own, model, expected):
    assert choose_size(asked, own, model) == expected


def test_the_budget_applies_at_the_studys_size_and_models_resize_for_themselves(run):
    models = {
        name: Network(model, input_size=(16, 16))
        for name, model in (("first", tiny.first), ("second", tiny.second))
    }
    results = run(surrogates={"first": models["first"]}, targets=models, size=32)
    sizes = {Image.open(file).size for file in results.folder.path.glob("images/**/*.png")}
    assert sizes == {(32, 32)}
    assert cell(results, attack="clean", target="second").clean_accuracy > 0.8


def test_what_is_scored_is_what_is_saved(run, photos):
    results = run(attacks=["bim:steps=3"], eps=[8.9 / 255])
    clean, attacked, ids, _ = read_set(results, photos, "bim:steps=3")
    assert (attacked - clean).min() == -8
    assert (attacked - clean).max() == 8
    assert set(results.table.eps) == {0, 8 / 255}
    assert "rounded down to 8/255" in results.manifest.notes[0]
    stored = results.predictions.query("attack == 'bim:steps=3' and target == 'second'")
    assert list(stored.set_index("id").prediction[ids]) == list(answers(tiny.second, attacked))


def test_an_l2_budget_holds_after_rounding(run, photos):
    results = run(norm="l2", eps=[0.5])
    for attack in ("pgd:steps=4", "noise"):
        clean, changed, _, _ = read_set(results, photos, attack)
        lengths = np.linalg.norm((changed - clean).reshape(len(clean), -1), axis=1) / 255
        assert 0.3 < lengths.min() <= lengths.max() <= 0.5


def test_controls_are_random_signs_and_other_images_perturbations(run, photos):
    results = run(controls=["shuffled"])
    clean, noisy, _, _ = read_set(results, photos, "noise")
    unclipped = (clean >= 8) & (clean <= 247)
    assert set(np.unique((noisy - clean)[unclipped])) == {-8, 8}
    assert abs((noisy - clean).mean()) < 0.3

    own = read_set(results, photos, "pgd:steps=4")[1] - clean
    moved = read_set(results, photos, "shuffled(pgd:steps=4)")[1]
    donors = [
        [donor for donor, change in enumerate(own) if ((pixels + change).clip(0, 255) == got).all()]
        for pixels, got in zip(clean, moved, strict=True)
    ]
    assert sorted(donors) == [[index] for index in range(len(clean))]
    assert all(donor != [index] for index, donor in enumerate(donors))


def test_training_images_are_found_by_content_and_left_out(run, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 3)
    for file in train.rglob("*.png"):
        Image.open(file).save(file.with_name("another name.bmp"))
        file.unlink()
    results = run(train=train)
    assert (results.manifest.overlap, set(results.table.n)) == (3, {9})
    published = run("paper", train=train, protocol="hog-paper")
    assert set(published.table.n) == {12}
    assert "9 of the scored images were not training images." in published.manifest.notes


def test_held_out_images_are_never_called_training_images(run, photos):
    images = open_images(photos)
    with pytest.raises(sp.InputError, match="has none"):
        run(data=images.take(range(6)), train=images.take(range(6, 12)), protocol="hog-paper")
    with pytest.raises(sp.InputError, match="has none"):
        run(protocol="hog-paper")


def test_success_counts_only_images_that_were_right_and_leaves_out_white_box_cells(run, photos):
    for name in ("000.png", "003.png"):
        (photos / "ant" / name).rename(photos / "bee" / name)
    results = run(targets={"second": tiny.second, "first again": copy.deepcopy(tiny.first)})
    clean, attacked, _, labels = read_set(results, photos, "pgd:steps=4")
    right = answers(tiny.second, clean) == labels
    fooled = right & (answers(tiny.second, attacked) != labels)
    assert 0 < fooled.sum() < right.sum() < len(labels)

    row = cell(results, attack="pgd:steps=4", target="second")
    interval = binomtest(fooled.sum(), right.sum()).proportion_ci(method="wilson")
    assert (row.n, row.n_correct, row.gradient_passes) == (12, right.sum(), 4)
    assert row.success_rate == pytest.approx(fooled.sum() / right.sum())
    assert (row.success_low, row.success_high) == pytest.approx(interval)
    white_box = results.table.query("white_box")
    assert set(white_box.target) == {"first", "first again"}
    means = results.transfer_means.query("attack == 'pgd:steps=4'")
    assert means.success_rate.item() == pytest.approx(row.success_rate)


def test_targeted_success_means_reaching_the_target_class(run):
    results = run(targeted=True, eps=["16/255"])
    rows = results.predictions.query("target == 'second'").set_index("id")
    clean, attacked = rows.query("attack == 'clean'"), rows.query("attack == 'pgd:steps=4'")
    assert (clean.label != clean.target_label).all()
    reached = (attacked.prediction == attacked.target_label)[clean.prediction == clean.label]
    assert cell(results, attack="pgd:steps=4", target="second").success_rate == reached.mean() > 0.5


def test_draws_depend_on_the_seed_and_the_image_alone(run):
    settings = {
        "attacks": ["ft-dim:steps=3", "pgd+admix:steps=2"],
        "defences": ["smoothing:copies=12"],
    }
    whole = run("whole", **settings).folder.path
    split = run("split", chunk=1, shard=5, **settings).folder.path
    fewer = run("fewer", limit=5, **settings).folder.path
    reseeded = run("reseeded", seeds=[1], **settings).folder.path
    assert saved_images(split) == saved_images(whole)
    assert predictions(split).equals(predictions(whole))
    assert saved_images(fewer).items() < saved_images(whole).items()
    assert not set(saved_images(reseeded).values()) & set(saved_images(whole).values())


def test_the_callers_objects_are_untouched(run):
    model = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm2d(3), tiny.Matcher(1)).train()
    model.register_forward_hook(lambda *_: None)
    pixels, labels = tiny.make_images(6)

    def state():
        return (
            {name: value.tolist() for name, value in model.state_dict().items()},
            [(p.requires_grad, p.grad) for p in model.parameters()],
            [(m.training, type(m), len(m._forward_hooks)) for m in model.modules()],
            (pixels.tolist(), labels.tolist()),
            (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
            (torch.get_num_threads(), torch.is_grad_enabled()),
        )

    before = state()
    run(data=(pixels, labels), surrogates=[model], attacks=["ft-dim:steps=2"])
    assert state() == before


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda pixels: tiny.indices(pixels) + 1, "one above the labels"),
        (lambda pixels: np.array([2, 0, 1])[tiny.indices(pixels)], "class order"),
        (lambda pixels: np.zeros(len(pixels), int), "normalises them itself"),
    ],
)
def test_a_model_that_only_guesses_stops_the_study_before_crafting(run, tmp_path, answer, cause):
    with pytest.raises(sp.InputError, match=f"no better than guessing.*{cause}"):
        run(targets={"confused": answer})
    assert not (tmp_path / "run" / "images").exists()
    results = run(targets={"confused": answer}, allow_chance=True)
    assert cell(results, attack="clean", target="confused").clean_accuracy <= 1 / 3


def test_labels_that_count_from_1_are_never_misread(run):
    pixels, labels = tiny.make_images(12)
    for chosen in (labels < 3, labels < 2):
        with pytest.raises(sp.InputError, match="--label-base 1"):
            run(data=(pixels[chosen], labels[chosen] + 1))
    results = run(data=(pixels, labels + 1), label_base=1)
    assert cell(results, attack="clean", target="first").clean_accuracy > 0.8


def test_another_class_order_stops_a_study_though_some_classes_line_up(run, photos):
    shutil.rmtree(photos / "bee")
    with pytest.raises(sp.InputError, match=r"number the classes differently|class order"):
        run()
    labels = np.arange(60) % 10
    with pytest.raises(sp.InputError, match="class number 3"):
        check_above_chance("mine", labels, np.array([0, 1, 2, 4, 3, 5, 6, 7, 8, 9])[labels], 10)


def test_a_model_that_merges_two_classes_is_not_stopped():
    labels = np.arange(60) % 3
    for merged in (np.maximum(labels, 1), np.minimum(labels, 1)):
        assert check_above_chance("mine", labels, merged, 3) is None


@given(st.integers(0, 999), st.integers(3, 20), st.integers(8, 40))
def test_a_weak_model_is_not_taken_for_one_of_another_order(seed, classes, each):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(classes), each)
    favourite_mistake = rng.integers(classes, size=classes)[labels]
    predictions = np.where(rng.random(len(labels)) < 0.6, labels, favourite_mistake)
    assert check_above_chance("mine", labels, predictions, classes) is None


def test_dead_gradients_are_reported_and_not_read_as_robustness(run):
    class Rounding(nn.Module):
        def forward(self, images):
            return (images * 255).round() / 255

    results = run(surrogates={"masked": nn.Sequential(Rounding(), tiny.first)}, attacks=["bim"])
    assert results.distances.query("attack == 'bim'").dead_gradients.item() == 12
    save_run_outputs(results)
    page = (results.folder.path / "report.html").read_text()
    assert "not proof of robustness" in page
    assert "gradient" in page.partition("Warnings")[2]


def test_a_dataset_is_read_in_the_callers_thread_alone(run, photos):
    readers = set()

    def noting_the_thread(image):
        readers.add(threading.get_ident())
        return image

    run(data=ImageFolder(photos, noting_the_thread))
    assert readers == {threading.get_ident()}
