"""Each kind of target gives, in a run, the answers that it gives when asked directly."""

import io
import json
import os
import zipfile

import joblib
import numpy as np
import onnx
import pytest
import skops.io
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from torch import nn

import spillover as sp
import tiny
from driving import as_floats, cell
from spillover.data.classes import Classes
from spillover.models.classifier import to_images
from spillover.report.export import save_run_outputs
from spillover.sources.catalogue import parse_source

PIXELS, LABELS = tiny.make_images(9)
SAMPLE = to_images(PIXELS[:1])
WEIGHTS = np.random.default_rng(1).normal(size=(tiny.SIDE**2 * 3, 3)).astype(np.float32)


def classifier(spec, classes=Classes(3), **options):  # noqa: B008
    return parse_source(spec, **options).load().classifier(classes, SAMPLE, None)


def save_onnx(path, shape, weights=WEIGHTS, kind=TensorProto.FLOAT, **options):
    """A linear model on the flattened input."""
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["rows"]),
        helper.make_node("MatMul", ["rows", "weights"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], weights.shape[1]])],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, **options)
    return path


def channels_first(pixels):
    return pixels.transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("shape", "kind", "settings", "inputs"),
    [
        (["n", 3, 16, 16], TensorProto.FLOAT, "", channels_first(PIXELS / 255)),
        ([4, 3, 16, 16], TensorProto.FLOAT, ":scale=255", channels_first(PIXELS)),
        ([1, 16, 16, 3], TensorProto.UINT8, "", PIXELS),
        (
            ["n", "h", "w", 3],
            TensorProto.DOUBLE,
            ":bgr=true,mean=0.1/0.5/0.9,std=0.25",
            (PIXELS[..., ::-1] / 255 - [0.1, 0.5, 0.9]) / 0.25,
        ),
    ],
)
def test_onnx_layouts_batches_and_scaling(tmp_path, shape, kind, settings, inputs):
    file = save_onnx(tmp_path / "model.onnx", shape, kind=kind)
    expected = inputs.reshape(len(inputs), -1) @ WEIGHTS
    found = classifier(f"{file}{settings}").logits(to_images(PIXELS))
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_changed_external_onnx_weights_are_noticed(tmp_path):
    file = tmp_path / "model.onnx"
    save_onnx(file, ["n", 3, 16, 16], save_as_external_data=True, location="weights")
    before = parse_source(str(file))
    os.utime(file, (0, 0))
    before.load()
    (tmp_path / "weights").write_bytes((-WEIGHTS).tobytes())
    assert parse_source(str(file)).digest != before.digest
    with pytest.raises(sp.InputError, match="changed during the run"):
        before.load()


def test_files_that_are_not_image_classifiers_are_named(tmp_path):
    (tmp_path / "broken.onnx").write_text("no model")
    (tmp_path / "broken.skops").write_text("no model")
    save_onnx(tmp_path / "table.onnx", ["n", 4, 12, 16])
    for name, cause in [
        ("broken.onnx", "cannot be loaded"),
        ("broken.skops", "cannot be read"),
        ("table.onnx", "N×3×H×W"),
        ("absent.onnx", "Check the path"),
        ("weights.safetensors", "file.py:name"),
    ]:
        with pytest.raises(sp.InputError, match=f"{name}.*{cause}"):
            classifier(str(tmp_path / name))


def fitted(labels_for_classes, estimator=None):
    pixels, labels = tiny.make_images(150, seed=3)
    rows = pixels.reshape(len(pixels), -1) / 255
    return (estimator or LogisticRegression()).fit(rows, np.array(labels_for_classes)[labels])


@pytest.mark.parametrize("labels", [["ant", "Bee", "cat"], [0, 1, 2], [1, 2, 3]])
def test_an_estimators_classes_are_matched_to_the_datas(run, tmp_path, labels):
    skops.io.dump(fitted(labels), tmp_path / "model.skops")
    results = run(targets={"mine": f"{tmp_path / 'model.skops'}:scale=1"})
    assert cell(results, attack="clean", target="mine").clean_accuracy > 0.9


def test_an_estimators_numbers_keep_their_places_among_more_classes(tmp_path):
    estimator = fitted([7, 2, 4])
    skops.io.dump(estimator, tmp_path / "model.skops")
    model = classifier(f"{tmp_path / 'model.skops'}:scale=1", Classes(8))
    expected = estimator.predict(PIXELS.reshape(len(PIXELS), -1) / 255)
    assert list(model.predict(PIXELS)) == list(expected)
    assert model.logits(to_images(PIXELS)).argmax(1).tolist() == list(expected)


def test_a_hog_pipeline_works_live_and_from_skops(tmp_path):
    pixels, labels = tiny.make_images(40, seed=3)
    pipeline = make_pipeline(sp.HOG(cell=4), SVC()).fit(pixels, labels % 2)
    skops.io.dump(pipeline, tmp_path / "model.skops")
    for spec in (pipeline, str(tmp_path / "model.skops")):
        model = classifier(spec, Classes(2))
        assert list(model.predict(PIXELS)) == list(pipeline.predict(PIXELS))
        lead = model.logits(to_images(PIXELS)).diff()[:, 0]
        np.testing.assert_allclose(lead, pipeline.decision_function(PIXELS), atol=1e-5)


def test_files_run_code_only_when_trusted(tmp_path):
    pipeline = make_pipeline(FunctionTransformer(tiny.scores), SVC()).fit(PIXELS, LABELS)
    skops.io.dump(pipeline, tmp_path / "model.skops")
    joblib.dump(pipeline, tmp_path / "model.joblib")
    torch.save(tiny.second, tmp_path / "model.pt")
    for name in ("model.skops", "model.joblib", "model.pt"):
        with pytest.raises(sp.InputError, match="--trust-pickle"):
            classifier(str(tmp_path / name))
        trusted = classifier(str(tmp_path / name), trust_pickle=True)
        assert np.mean(trusted.predict(PIXELS) == LABELS) > 0.8


class Wrapped(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.inner, self.wrap = tiny.first, wrap

    def forward(self, images):
        return self.wrap(self.inner(images.mul_(1)))


def test_every_form_of_answer_scores_alike(run):
    targets = {
        "tuple": Wrapped(lambda logits: (logits, None)),
        "dict": Wrapped(lambda logits: {"features": logits.sum(), "logits": logits}),
        "softmax": Wrapped(lambda logits: logits.softmax(1)),
        "scores": tiny.scores,
        "indices": tiny.indices,
        "names": tiny.names,
        "bfloat16": lambda pixels: torch.tensor(tiny.scores(pixels)).bfloat16().requires_grad_(),
        "rounded": lambda pixels: torch.tensor(tiny.scores(pixels)).bfloat16().float().numpy(),
    }
    with torch.inference_mode():
        rows = run(targets=targets).predictions.query("attack == 'pgd:steps=4'")
    answers = {name: list(group.prediction) for name, group in rows.groupby("target")}
    assert answers["tuple"] == answers["dict"] == answers["softmax"] == answers["first"]
    assert answers["scores"] == answers["indices"] == answers["names"]
    assert answers["bfloat16"] == answers["rounded"]


def test_a_function_need_only_work_on_real_images(run):
    def fussy(pixels):
        assert abs(pixels.mean((1, 2)) - 128).max() < 15
        return tiny.scores(pixels)

    assert cell(run(targets=[fussy]), attack="clean", target="fussy").clean_accuracy == 1


def test_a_background_class_before_imagenets_thousand_is_skipped(run):
    wide = Wrapped(lambda logits: F.pad(logits, (1, 997), value=-99))
    plain = run("plain", data=(PIXELS, LABELS)).predictions
    shifted = run(data=(PIXELS, LABELS), surrogates={"first": wide}).predictions
    assert list(shifted.prediction) == list(plain.prediction)


def test_a_network_with_one_input_channel_sees_grey():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 3, tiny.SIDE), nn.Flatten())
    grey = (as_floats(PIXELS) * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, True)
    torch.testing.assert_close(classifier(model).logits(to_images(PIXELS)), model(grey))


def test_unlabelled_images_take_the_surrogates_predictions(run, photos, tmp_path):
    loose = tmp_path / "loose"
    loose.mkdir()
    for file in photos.rglob("*.png"):
        file.rename(loose / file.name)
    results = run(data=loose, attacks=["admix:steps=2"], eps=["16/255"])
    expected = tiny.first(as_floats(tiny.make_images(12)[0])).argmax(1).tolist()
    assert list(results.folder.read_images().sort_values("id").label) == expected
    assert results.manifest.labelled_by == "first"
    assert cell(results, attack="admix:steps=2", target="first").success_rate > 0.9


def test_what_a_model_cannot_give_an_attack_is_refused(run):
    with pytest.raises(sp.InputError, match="no gradients"):
        run(surrogates=[tiny.scores])
    with pytest.raises(sp.InputError, match="only labels"):
        run(surrogates=[tiny.indices], attacks=["square"])
    results = run(surrogates=[tiny.scores], attacks=["square:queries=200"], eps=["16/255"])
    assert cell(results, attack="square:queries=200", target="scores").success_rate > 0.5


def test_a_skops_file_cannot_pass_off_an_imported_class_as_an_estimators(tmp_path):
    schema = json.loads(zipfile.ZipFile(io.BytesIO(skops.io.dumps(sp.HOG()))).read("schema.json"))
    for module, name in [("sklearn.datasets._base", "Path"), ("sklearn.calibration", "Parallel")]:
        with zipfile.ZipFile(tmp_path / "model.skops", "w") as file:
            file.writestr(
                "schema.json", json.dumps(schema | {"__module__": module, "__class__": name})
            )
        with pytest.raises(sp.InputError, match=f"would run code from {module}"):
            classifier(str(tmp_path / "model.skops"))


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(2),
        HistGradientBoostingClassifier(max_iter=2),
        KNeighborsClassifier(algorithm="kd_tree"),
        MLPClassifier(2, tol=1),
        SGDClassifier(),
    ],
)
def test_common_estimators_need_no_trust(tmp_path, estimator):
    pipeline = make_pipeline(sp.HOG(block=1), estimator).fit(PIXELS, LABELS)
    skops.io.dump(pipeline, tmp_path / "model.skops")
    assert list(classifier(str(tmp_path / "model.skops")).predict(PIXELS)) == list(
        pipeline.predict(PIXELS)
    )


def test_numerals_as_class_names_match_numbered_data(run):
    rows = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)
    nearest = KNeighborsClassifier(1).fit(rows.reshape(12, -1), np.arange(12).astype(str))
    surrogate = nn.Sequential(nn.Flatten(), nn.Linear(768, 12))
    results = run(
        data=(rows, np.arange(12)),
        surrogates=[surrogate],
        targets={"mine": nearest},
        allow_chance=True,
    )
    assert cell(results, attack="clean", target="mine").clean_accuracy == 1


@pytest.mark.parametrize(
    "squash", [torch.sigmoid, lambda logit: logit, lambda logit: logit.sigmoid().squeeze(1)]
)
def test_one_output_is_a_probability_or_a_logit(squash):
    module = Wrapped(lambda logits: squash(logits[:, :2].diff() / 4))
    expected = tiny.first(as_floats(PIXELS))[:, :2].argmax(1).tolist()
    for model in (module, lambda pixels: module(as_floats(pixels))):
        assert list(classifier(model, Classes(2)).predict(PIXELS)) == expected


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_module_is_a_surrogate_like_any_other(run):
    scripted = run("scripted", surrogates={"first": torch.jit.trace(tiny.first, SAMPLE)})
    assert list(scripted.predictions.prediction) == list(run().predictions.prediction)


def test_a_query_attack_leaves_the_pareto_front_to_the_others(run):
    def far(pixels):
        """Too sure of itself for one level to move it."""
        return tiny.indices(pixels)

    results = run(attacks=["fgsm", "bim:steps=2", "square:queries=2"], eps=["1/255"], targets=[far])
    assert list(results.transfer_means.query("pareto").attack) == ["fgsm"]
    save_run_outputs(results)


def test_a_function_that_builds_a_model_is_told_from_one():
    def build():
        raise AssertionError

    with pytest.raises(sp.InputError, match=r"network = build\(\)"):
        parse_source(build).load()
