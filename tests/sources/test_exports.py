"""Saved models give the gradients of the weights that they hold."""

import json
from unittest.mock import patch

import numpy as np
import pytest
import safetensors.torch
import skops.io
import timm
import torch
import torch.nn.functional as F
from onnxruntime import quantization
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from torch import nn

import spillover as sp
import tiny
from driving import as_floats, cell
from spillover.data.classes import Classes
from spillover.models.copies.recording import NoCopy
from spillover.models.network import frozen_copy
from spillover.sources.catalogue import parse_source
from spillover.sources.inspection import Inspector

pytestmark = pytest.mark.filterwarnings("ignore")
PIXELS, LABELS = tiny.make_images(90)
IMAGES, ROWS = as_floats(PIXELS[:5]), PIXELS.reshape(90, -1)


def network():
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    middle = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.AvgPool2d(2)
    return nn.Sequential(*stem, *middle, nn.Flatten(), nn.Linear(32, 3)).eval()


def copy_of(model, classes=None):
    source = parse_source(model, trust_pickle=True)
    return frozen_copy(source.load().differentiable(classes or Classes(3), IMAGES[:1]), IMAGES[:1])


def likeness(copy, truth):
    def slopes(model):
        logits = model(images := IMAGES.clone().requires_grad_())
        return torch.autograd.grad((logits[:, 0] - logits[:, 1]).sum(), images)[0].flatten()

    return float(F.cosine_similarity(slopes(copy), slopes(truth), 0))


class Around(nn.Module):
    def __init__(self, serve):
        super().__init__()
        self.inner, self.serve = network(), serve

    def forward(self, inputs):
        return self.serve(self.inner, inputs)


def exported(file, module, example=IMAGES[:1], axes=(0,), **options):
    free = {"x": {axis: f"side{axis}" for axis in axes}}
    options |= {"input_names": ["x"], "dynamic_axes": free, "dynamo": False}
    torch.onnx.export(module.eval(), (example,), file, **options)
    return str(file)


@pytest.mark.parametrize(
    ("serve", "example", "axes"),
    [
        (lambda net, x: net(x), IMAGES[:2], ()),
        (lambda net, x: net(x), IMAGES[:1], (0, 1, 2, 3)),
        (lambda net, x: (1e4 * net(x)).softmax(1), IMAGES[:1], (0,)),
        (lambda net, x: net(x).argmax(1), IMAGES[:1], (0,)),
        (lambda net, x: net(x.permute(0, 3, 1, 2) / 255), torch.tensor(PIXELS[:1]), (0,)),
        (lambda net, x: net(x.view(-1, 16, 16, 3).permute(0, 3, 1, 2)), torch.rand(1, 768), (0,)),
    ],
    ids=["fixed batch", "all axes free", "saturated", "labels", "bytes, channels last", "rows"],
)
def test_an_onnx_file_has_the_networks_gradient(tmp_path, serve, example, axes):
    file = exported(tmp_path / "m.onnx", Around(serve), example, axes)
    assert likeness(copy_of(file), network()) > 0.999


def test_a_transformer_from_the_newer_exporter_has_its_gradient(tmp_path):
    options = {"img_size": 16, "patch_size": 8, "embed_dim": 12, "depth": 1, "num_heads": 2}
    model = timm.models.VisionTransformer(num_classes=3, **options).eval()
    torch.onnx.export(model, (IMAGES[:1],), tmp_path / "m.onnx", verbose=False)
    assert likeness(copy_of(str(tmp_path / "m.onnx")), model) > 0.999


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantised_onnx_file_has_the_float_networks_gradient(tmp_path, form):
    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": as_floats(PIXELS).numpy()}])

        def get_next(self):
            return next(self.batches, None)

    files = exported(tmp_path / "float.onnx", network()), str(tmp_path / "int8.onnx")
    unsigned = quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(*files, weight_type=unsigned)
    else:
        quantization.quantize_static(
            *files, Calibration(), quantization.QuantFormat[form], activation_type=unsigned
        )
    assert likeness(copy_of(files[1]), network()) > 0.95


def test_optimums_processor_file_gives_the_size_and_the_scaling(tmp_path):
    file = exported(tmp_path / "model.onnx", network(), axes=(0, 1, 2, 3))
    processor = {"do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    processor["size"] = {"height": 16, "width": 16}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert parse_source(file).input_size() == (16, 16)
    torch.testing.assert_close(copy_of(file)(IMAGES), network()((IMAGES - 0.5) * 4))


def test_an_onnx_file_is_a_surrogate_as_good_as_its_module(run, tmp_path):
    results = run(surrogates={"file": exported(tmp_path / "m.onnx", tiny.first), "own": tiny.first})
    rates = [
        cell(results, surrogate=name, target="second").success_rate for name in ("file", "own")
    ]
    assert rates[0] == rates[1] > 0


@pytest.mark.parametrize("kind", ["m.pt2", "fixed.pt2", "m.torchscript", "m.pt"])
def test_a_torch_program_opens_only_if_trusted_and_has_gradients(tmp_path, kind):
    if kind.endswith("pt2"):
        free = None if kind.startswith("fixed") else ({0: torch.export.Dim("n")},)
        program = torch.export.export(network(), (IMAGES[:2],), dynamic_shapes=free)
        torch.export.save(program, tmp_path / kind)
    else:
        torch.jit.script(network()).save(tmp_path / kind)
    with pytest.raises(sp.InputError, match="--trust-pickle"):
        parse_source(str(tmp_path / kind))
    spec = f"{tmp_path / kind}:mean=0.5"
    torch.testing.assert_close(copy_of(spec)(IMAGES), network()(IMAGES - 0.5))
    classifier = parse_source(spec, trust_pickle=True).load().classifier(Classes(3), IMAGES[:1])
    torch.testing.assert_close(classifier.logits(IMAGES), network()(IMAGES - 0.5))


def test_scalings_of_one_program_share_its_loading_until_the_file_changes(tmp_path):
    def saved(module):
        torch.jit.script(module).save(file := tmp_path / "m.pt")
        return parse_source(str(file), trust_pickle=True)

    def logits(model):
        return model.classifier(Classes(3), IMAGES[:1]).logits(IMAGES)

    source = saved(network())
    first = source.load()
    with patch("torch.jit.load", side_effect=AssertionError):
        others = [other.load() for other in source.conventions().others.values()]
    assert all(not torch.allclose(logits(other), logits(first)) for other in others)
    changed = saved(nn.Sequential(network(), nn.Tanh())).load()
    torch.testing.assert_close(logits(changed), logits(first).tanh())


def test_a_timm_name_takes_a_checkpoint_and_runs_nothing_in_it(tmp_path):
    model = timm.create_model("test_resnet", num_classes=3).eval()
    wrapped = {f"module.{key}": value for key, value in model.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, tmp_path / "last.pth.tar")
    safetensors.torch.save_file(model.state_dict(), tmp_path / "m.safetensors")
    for file in ("last.pth.tar", "m.safetensors"):
        loaded = sp.load_model(f"test_resnet:checkpoint={tmp_path / file}")
        torch.testing.assert_close(loaded.backbone(IMAGES), model(IMAGES))
    with pytest.raises(sp.InputError, match="not those of resnet18"):
        sp.load_model(f"resnet18:checkpoint={tmp_path / 'm.safetensors'}")
    torch.save(Around(print), tmp_path / "code.pth")
    with pytest.raises(sp.InputError, match="Nothing in it was run"):
        sp.load_model(f"test_resnet:checkpoint={tmp_path / 'code.pth'}")


def searched():
    return GridSearchCV(
        LogisticRegression(), {"C": [0.1, 1]}, cv=StratifiedKFold(2), scoring="f1_macro"
    )


ESTIMATORS = {
    "linear": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "ridge": lambda: make_pipeline(Normalizer(), RidgeClassifier(alpha=1e-3)),
    "kernel": lambda: make_pipeline(StandardScaler(), PCA(20, whiten=True), SVC()),
    "polynomial": lambda: make_pipeline(MinMaxScaler(), SVC(kernel="poly", degree=2, coef0=1)),
    "mlp": lambda: make_pipeline(StandardScaler(), MLPClassifier(8, max_iter=50, random_state=0)),
    "selected": lambda: make_pipeline(SelectKBest(chi2, k=300), StandardScaler(), searched()),
    "voting": lambda: make_pipeline(
        StandardScaler(),
        VotingClassifier([("a", LogisticRegression()), ("b", LinearSVC())], weights=[9, 1]),
    ),
    "one against the rest": lambda: make_pipeline(MinMaxScaler(), OneVsRestClassifier(SVC())),
    "calibrated": lambda: make_pipeline(
        StandardScaler(), CalibratedClassifierCV(LinearSVC(), cv=2)
    ),
}


def fooled(model, copy, labels):
    attacked = sp.craft(copy, torch.tensor(PIXELS[:15]).permute(0, 3, 1, 2), labels, "apgd:steps=5")
    return np.mean(model.predict(attacked.permute(0, 2, 3, 1).flatten(1).numpy()) != labels)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)
def test_an_estimator_opens_without_trust_and_its_twin_fools_it(tmp_path, make, classes):
    model = make().fit(ROWS, labels := LABELS % classes)
    skops.io.dump(model, tmp_path / "m.skops")
    loaded = parse_source(str(tmp_path / "m.skops")).load()
    twin = loaded.differentiable(Classes(classes), IMAGES[:1])
    assert twin(as_floats(PIXELS)).argmax(1).tolist() == model.predict(ROWS).tolist()
    assert fooled(model, twin, labels[:15]) > 0.9


def from_sklearn(tmp_path, model, zipmap):
    """Some versions never give an SVC a ZipMap, and refuse to be told so."""
    options = {} if zipmap or isinstance(model[-1], SVC) else {"zipmap": False}
    onnx = to_onnx(model, ROWS[:1].astype(np.float32), options=options, target_opset=21)
    (tmp_path / "m.onnx").write_bytes(onnx.SerializeToString())
    return f"{tmp_path / 'm.onnx'}:scale=255"


@pytest.mark.parametrize(("named", "zipmap"), [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize("name", ["linear", "kernel", "mlp"])
def test_a_file_from_sklearn_onnx_has_gradients(tmp_path, name, named, zipmap):
    # In another order than the data's, which only the names tell.
    data = Classes.named(["cat", "ant", "bee"])
    model = ESTIMATORS[name]().fit(ROWS, np.array(data.names)[LABELS] if named else LABELS)
    spec = from_sklearn(tmp_path, model, zipmap)
    matched = Inspector(data, IMAGES[:1], can_train=False).inspect("m", parse_source(spec))
    found = copy_of(spec, data)(as_floats(PIXELS))[:, matched.outputs].argmax(1).numpy()
    assert (np.array(data.names)[found] if named else found).tolist() == list(model.predict(ROWS))


@pytest.mark.parametrize(
    ("last", "classes", "output"),
    [
        (LogisticRegression(), 3, ""),
        (LogisticRegression(), 3, ",output=probabilities"),
        (RandomForestClassifier(9, random_state=0), 3, ""),
        (SVC(), 2, ""),
    ],
)
def test_names_beside_a_plain_row_of_scores_are_matched(tmp_path, last, classes, output):
    data = Classes.named(["cat", "ant", "bee"][:classes])
    names = np.array(data.names)
    model = make_pipeline(StandardScaler(), last).fit(ROWS, names[LABELS % classes])
    source = parse_source(from_sklearn(tmp_path, model, zipmap=False) + output)
    matched = Inspector(data, IMAGES[:1], can_train=False).inspect("m", source)
    classifier = matched.load().classifier(data, IMAGES[:1])
    for answers in (classifier.predict(PIXELS), classifier.logits(as_floats(PIXELS)).argmax(1)):
        found = matched.in_data_classes(np.asarray(answers), numbered=False)
        assert list(names[found]) == list(model.predict(ROWS))
    assert matched.load().gives_scores(data, IMAGES[:1]) or isinstance(last, SVC)


def test_a_function_of_the_users_own_is_measured_if_it_is_affine():
    def grey_rows(pixels):
        return (pixels @ [0.3, 0.6, 0.1]).reshape(len(pixels), -1) / 255

    model = make_pipeline(FunctionTransformer(grey_rows), SVC()).fit(PIXELS, LABELS)
    assert copy_of(model)(as_floats(PIXELS)).argmax(1).tolist() == model.predict(PIXELS).tolist()
    curved = make_pipeline(FunctionTransformer(lambda rows: np.sin(rows / 9)), SVC())
    for model in (curved, RandomForestClassifier(3)):
        with pytest.raises(NoCopy):
            copy_of(model.fit(ROWS, LABELS))


def test_a_binary_svms_label_overrules_its_reversed_scores(tmp_path):
    model = SVC().fit(ROWS / 255, LABELS % 2)
    (tmp_path / "m.onnx").write_bytes(to_onnx(model, ROWS[:1].astype("f")).SerializeToString())
    loaded = parse_source(str(tmp_path / "m.onnx")).load()
    expected = model.predict(ROWS / 255).tolist()
    assert loaded.classifier(Classes(2), IMAGES[:1]).predict(PIXELS).tolist() == expected
    assert (
        copy_of(str(tmp_path / "m.onnx"), Classes(2))(as_floats(PIXELS)).argmax(1).tolist()
        == expected
    )
