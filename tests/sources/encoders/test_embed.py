import numpy as np
import pytest
import timm
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

import spillover as sp
import tiny
from checkpoints import VISION, save_resnet
from driving import as_floats, cell
from spillover.api import RunFailed
from spillover.data.imageset import ImageSet
from spillover.models.encoders.families import families_in
from spillover.models.encoders.head import GalleryHead
from spillover.models.fast.graphs import can_be_replayed
from spillover.models.non_classes import OTHER_CLASS
from spillover.report.outline import sections
from spillover.report.run import ReportedRun
from spillover.sources.catalogue import parse_source
from spillover.sources.checks.chance import check_above_chance

ENCODERS = """
import os
import numpy as np
import torch

WEIGHTS = np.random.default_rng(0).normal(size=(768, 12)).astype("float32")
asked = []

class Projection(torch.nn.Module):
    def forward(self, images):
        rows = images.permute(0, 2, 3, 1).flatten(1) - 0.5
        return {"embedding": rows @ torch.from_numpy(WEIGHTS)}

module = Projection()
grey = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 4, 4), torch.nn.Flatten())

def function(pixels):
    rows = pixels.reshape(len(pixels), -1) / 255 - 0.5
    return rows @ WEIGHTS[:, : int(os.environ.get("WIDTH", 12))]

def picky(pixels):
    if np.abs(pixels - 128.0).mean() > 45:
        raise ValueError("too noisy")
    return function(pixels)

def broken(pixels):
    return np.full((len(pixels), 4), np.nan)
"""
WEIGHTS = np.random.default_rng(0).normal(size=(768, 12))
ATTACK = "pgd:steps=4"
IMAGES = as_floats(tiny.make_images(2)[0]).contiguous()


@pytest.fixture
def own(tmp_path):
    (tmp_path / "mine.py").write_text(ENCODERS)
    return f"embed:{tmp_path / 'mine.py'}:"


def units(pixels):
    rows = (pixels.reshape(len(pixels), -1) / 255 - 0.5) @ WEIGHTS
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def labelled(count, seed=0):
    return ImageSet.from_arrays(*tiny.make_images(count, seed), class_names=tiny.NAMES)


def answers(results, target, attack=ATTACK):
    rows = results.predictions.query("attack == @attack and target == @target")
    return rows.prediction.to_numpy()


def test_with_training_images_it_is_a_nearest_neighbour_classifier(run, own):
    train, data = labelled(30, seed=1), labelled(12)
    models = {"surrogates": {"a": own + "module"}, "targets": {"b": own + "function"}}
    results = run(data=data, train=train, allow_chance=True, **models)
    peer = KNeighborsClassifier(1, metric="cosine").fit(units(train.read()), train.labels)
    for attack, images in [("clean", data), (ATTACK, results.images(ATTACK))]:
        for target in "ab":
            assert list(answers(results, target, attack)) == list(
                peer.predict(units(images.read()))
            )
    assert cell(results, attack=ATTACK, target="a").success_rate == 1
    assert [(m.gallery, m.gallery_size) for m in results.manifest.models] == [("classes", 30)] * 2


def test_without_them_only_the_images_own_original_is_right(run, own):
    data = labelled(30)
    models = {"surrogates": {"a": own + "module"}, "targets": {"b": own + "function"}}
    results = run(data=data, limit=20, eps=["4/255"], attacks=["fgsm", ATTACK], **models)
    assert results.manifest.models[0].gallery_size == 30
    gallery, kinds = units(data.read()), set()
    for attack in ("fgsm", ATTACK, "noise"):
        changed = results.images(attack)
        originals = np.array([data.ids.index(name) for name in changed.ids])
        cosines = units(changed.read()) @ gallery.T
        found = cosines.argmax(1)
        wrong = np.where(data.labels[found] == changed.labels, OTHER_CLASS, data.labels[found])
        expected = np.where(found == originals, changed.labels, wrong)
        assert list(answers(results, "b", attack)) == list(expected)
        kinds |= set(expected == changed.labels)
        shifts = results.image_distances.query("attack == @attack")["cosine_shift(b)"]
        np.testing.assert_allclose(shifts, 1 - cosines[range(20), originals], atol=1e-5)
    assert kinds == {True, False}

    report = {section.title: section for section in sections(ReportedRun.of(results))}
    assert "gallery of 30 clean images" in dict(report["Threat model"].facts)["Encoders"]
    sizes, shifts = report["Perturbation size"].tables
    assert [column.name for column in shifts.columns] == [f"{n} (gallery of 30)" for n in "ab"]
    assert not any("shift" in column.name for column in sizes.columns)


def test_another_image_of_the_class_is_wrong_but_an_exact_copy_is_right(run, own):
    pixels, labels = tiny.make_images(6)
    pixels[3] = pixels[1]
    data = ImageSet.from_arrays(pixels, labels, class_names=tiny.NAMES)

    def swapping(batch):
        return np.where((batch == pixels[2]).all((1, 2, 3), keepdims=True), pixels[5], batch)

    settings = {"targets": {"b": own + "module"}, "defences": {"swap": swapping}}
    results = run(data=data, allow_chance=True, **settings)
    clean = results.predictions.query("attack == 'clean' and target == 'b'")
    assert list(clean.query("defence == 'none'").prediction) == list(labels)
    assert list(clean.query("defence == 'swap'").prediction) == [0, 1, OTHER_CLASS, 0, 1, 2]


def test_unlabelled_images_are_each_their_own_class(run, own):
    models = {"surrogates": {"a": own + "module"}, "targets": {"b": own + "function"}}
    results = run(data=tiny.make_images(8)[0], eps=["16/255"], targeted=True, **models)
    assert results.manifest.labelled_by is None
    assert results.manifest.classes == [f"{row:06}" for row in range(8)]
    assert sorted(answers(results, "b", "clean")) == list(range(8))
    assert cell(results, attack="clean", target="b").clean_accuracy == 1
    assert cell(results, attack=ATTACK, target="b").success_rate == 1


@pytest.mark.parametrize("surrogate", ["module", "first", "first+module"])
def test_unlabelled_images_take_labels_from_the_first_model_that_has_classes(run, own, surrogate):
    pixels, _ = tiny.make_images(12)
    specs = {"module": own + "module", "first": f"{tiny.__file__}:first"}
    results = run(
        data=pixels,
        limit=8,
        eps=["16/255"],
        surrogates={"s": "+".join(specs[name] for name in surrogate.split("+"))},
        targets={"first": specs["first"], "b": own + "function"},
    )
    labels = tiny.first(as_floats(pixels)).argmax(1).numpy()
    clean = results.predictions.query("attack == 'clean' and target == 'b'")
    assert list(clean.prediction) == list(labels[clean.id.astype(int)])
    assert cell(results, attack=ATTACK, target="s").success_rate == 1


def test_a_gallery_can_be_capped_and_keeps_the_scored_originals(run, own):
    targets = {
        "few": own + "module:gallery=6",
        "originals": own + "module:gallery=2,match=original",
    }
    results = run(train=labelled(30, seed=1), targets=targets, limit=5, allow_chance=True)
    assert [model.gallery_size for model in results.manifest.models] == [None, 6, 5]
    assert cell(results, attack="clean", target="originals").clean_accuracy == 1


def test_an_encoder_of_one_channel_gets_grey_images(run, own):
    results = run(surrogates={"a": own + "grey"}, eps=["32/255"])
    assert cell(results, attack="clean", target="a").clean_accuracy == 1
    assert cell(results, attack=ATTACK, target="a").success_rate == 1


def test_cached_vectors_are_dropped_when_the_encoder_changes_unseen(run, own, monkeypatch):
    for width in ("12", "6"):
        monkeypatch.setenv("WIDTH", width)
        results = run(targets={"b": own + "function"})
        assert cell(results, attack="clean", target="b").clean_accuracy == 1


def test_an_edited_function_is_another_encoder_and_is_never_replayed(own, tmp_path):
    def identity():
        encoder = parse_source(own + "function").encoder
        loaded = encoder.load()
        assert not can_be_replayed(loaded)
        return encoder.identity(loaded)

    before = identity()
    assert identity() == before
    (tmp_path / "mine.py").write_text(ENCODERS.replace("/ 255", "/ 256"))
    assert identity() != before


def test_a_failing_encoder_spares_the_other_targets(run, own):
    with pytest.raises(RunFailed, match="not finite") as failed:
        run(targets={"b": own + "broken", "second": tiny.second})
    assert "second" in set(failed.value.results.table.target)


def test_so_does_one_that_fails_only_on_changed_images(run, own):
    with pytest.raises(RunFailed, match="too noisy") as failed:
        run(targets={"b": own + "picky", "second": tiny.second}, eps=["60/255"])
    results = failed.value.results
    assert cell(results, attack=ATTACK, target="second").success_rate == 1
    assert list(sections(ReportedRun.of(results)))


def test_bad_galleries_and_encoders_are_refused(run, own, tmp_path):
    pixels, labels = tiny.make_images(4)
    far = ImageSet.from_arrays(pixels, labels % 2, target_labels=[2] * 4)
    (tmp_path / "model.onnx").touch()
    for message, changes in [
        ("no attack could reach", {"data": far, "targeted": True}),
        ("holds one image", {"data": ImageSet.from_arrays(pixels[[0, 0]], [0, 1])}),
        ("its encoder is a function", {"surrogates": [own + "function"]}),
        ("--train", {"targets": [own + "module:match=class"]}),
        ("which this ndarray is not", {"targets": [own + "WEIGHTS"]}),
        ("Did you mean", {"targets": ["embed:resnet18.a1_in1"]}),
        ("cannot be opened as an encoder", {"targets": [f"embed:{tmp_path / 'model.onnx'}"]}),
    ]:
        with pytest.raises(sp.InputError, match=message):
            run(**{"targets": [own + "module"]} | changes)


@given(st.integers(0, 1000), st.integers(2, 5))
def test_a_class_scores_as_its_nearest_image(seed, classes):
    draws = torch.Generator().manual_seed(seed)
    gallery, queries = torch.randn(2, 6, 4, generator=draws)
    labels = torch.randint(classes, (6,), generator=draws)
    scores = GalleryHead(gallery, labels, classes, 3.0)(queries)
    cosines = torch.cosine_similarity(queries[:, None], gallery[None], dim=2)
    for label in range(classes):
        nearest = cosines.where(labels == label, -1).amax(1)
        torch.testing.assert_close(scores[:, label], 3 * nearest)


@pytest.mark.parametrize(
    ("kind", "config", "pick", "families"),
    [
        ("Dinov2Model", "Dinov2Config", lambda out: out.pooler_output, {"DINO"}),
        ("ViTForMaskedImageModeling", "ViTConfig", lambda out: out.last_hidden_state[:, 0], set()),
        ("ViTForImageClassification", "ViTConfig", lambda out: out.last_hidden_state[:, 0], set()),
        ("SiglipVisionModel", "SiglipVisionConfig", lambda out: out.pooler_output, {"SigLIP"}),
        ("CLIPVisionModelWithProjection", "CLIPVisionConfig", lambda o: o.image_embeds, {"CLIP"}),
    ],
)
def test_embeddings_are_those_of_transformers(tmp_path, kind, config, pick, families):
    torch.manual_seed(0)
    model = getattr(transformers, kind)(getattr(transformers, config)(**VISION)).eval()
    model.save_pretrained(tmp_path)
    (processor := transformers.ViTImageProcessor(size=16)).save_pretrained(tmp_path)
    photos = [Image.fromarray(pixels) for pixels in tiny.make_images(2)[0]]
    expected = pick(getattr(model, "vit", model)(**processor(photos, return_tensors="pt")))
    encoder = sp.load_model(f"embed:{tmp_path}")
    torch.testing.assert_close(encoder(IMAGES), expected, atol=1e-4, rtol=1e-4)
    assert families_in(encoder) == families


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    _, model = save_resnet(tmp_path, kind="ResNetModel")
    model.save_pretrained(tmp_path, state_dict=dict(list(model.state_dict().items())[1:]))
    with pytest.raises(sp.InputError, match="lacks some of its weights"):
        sp.load_model(f"embed:{tmp_path}")


@pytest.mark.parametrize("classes", [0, 5])
def test_a_timm_network_gives_what_its_last_layer_gets(tmp_path, classes):
    model = timm.create_model("test_resnet", num_classes=classes).eval()
    torch.save(model.state_dict(), file := tmp_path / "weights.pth")
    encoder = sp.load_model(f"embed:test_resnet.r160_in1k:checkpoint={file},size=16")
    model.reset_classifier(0)
    torch.testing.assert_close(encoder(IMAGES), model((IMAGES - encoder.mean) / encoder.std))


def test_the_check_for_chance_copes_with_a_class_for_each_of_many_images():
    labels = np.arange(200_000)
    check_above_chance("finder", labels, labels, len(labels))
