"""Only a classifier's own class scores are taken for its answer."""

from collections import namedtuple

import numpy as np
import onnx
import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from torch import nn

import spillover as sp
import tiny
from checkpoints import save_resnet
from driving import as_floats
from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.models.hubs.architectures import imagenet_classes
from spillover.models.hubs.headless import timm_has_classifier
from spillover.models.network import frozen_copy
from spillover.sources.catalogue import parse_source
from spillover.sources.checks.multi_label import check_single_label
from spillover.sources.inspection import Inspector
from spillover.sources.kinds.onnx_outputs import answering_outputs

PIXELS, LABELS = tiny.make_images(12)
IMAGES = as_floats(PIXELS).contiguous()


@pytest.mark.parametrize(
    "name",
    [
        "vit_base_patch32_clip_224.openai",
        "vit_small_patch14_dinov2.lvd142m",
        "vit_base_patch16_224.mae",
        "vit_base_patch16_siglip_224",
        "resmlp_12_224.fb_dino",
    ],
)
def test_timms_encoders_are_refused_before_any_download(name):
    with pytest.raises(sp.InputError, match=f"{name} has no classifier"):
        sp.load_model(name)


def test_every_timm_checkpoint_that_was_fine_tuned_to_classify_is_accepted():
    names = [name for name in timm.list_pretrained() if name.endswith(("ft_in1k", "ft_in12k"))]
    assert len(names) > 100
    assert all(timm_has_classifier(timm.get_pretrained_cfg(name)) for name in names)


def test_a_checkpoint_without_a_head_is_only_fine_tuned(run, tmp_path):
    spec, _ = save_resnet(tmp_path / "encoder", kind="ResNetModel")
    for attempt in (
        lambda: sp.load_model(spec),
        lambda: run(targets=[spec]),
        lambda: run(surrogates=[spec], data=PIXELS),
        lambda: run(surrogates=[f"{spec}+{spec}"]),
        lambda: sp.verify(PIXELS, PIXELS, "8/255", targets=spec),
        lambda: sp.verify((PIXELS, LABELS), PIXELS, "8/255", targets=spec),
        lambda: sp.audit(spec, (PIXELS, LABELS), tmp_path / "audit", quiet=True),
    ):
        with pytest.raises(sp.InputError, match="encoder has no classifier"):
            attempt()
    results = run(targets=[spec], train=tiny.make_images(6, seed=1), allow_chance=True)
    assert "fine-tuned" in results.manifest.models[-1].training


def test_a_background_class_leaves_the_wordnet_ids(tmp_path):
    names = ["background", "tench, Tinca tinca", *imagenet_classes().names[1:]]
    spec, _ = save_resnet(tmp_path, id2label=dict(enumerate(names)))
    data = Classes.named(["n01443537", "n15075141"])
    found = Inspector(data, IMAGES[:1], can_train=False).inspect("model", parse_source(spec))
    assert list(found.outputs) == [2, 1000]


def test_a_multi_label_configuration_is_refused(tmp_path, capfd):
    spec, _ = save_resnet(tmp_path / "tags", problem_type="multi_label_classification")
    with pytest.raises(sp.InputError, match="multi-label"):
        sp.load_model(spec)
    assert sp.load_model(f"{spec}:single_label=true").classes.count == 3
    spec, _ = save_resnet(tmp_path / "one", problem_type="multi_label_classification", num_labels=1)
    capfd.readouterr()
    assert sp.load_model(spec).classes.count == 2
    assert not capfd.readouterr().err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        OneVsRestClassifier(LogisticRegression()),
        MultiOutputClassifier(LogisticRegression()),
        KNeighborsClassifier(1),
        make_pipeline(MLPClassifier(2, max_iter=1)),
    ],
)
def test_an_estimator_that_was_fitted_on_tags_is_refused(estimator):
    def predictions(labels):
        estimator.fit(PIXELS.reshape(12, -1), labels)
        return parse_source(estimator).load().box_for(Classes(3)).predict(PIXELS)

    with pytest.raises(sp.InputError, match="multi-label"):
        predictions(np.stack([LABELS > 0, LABELS < 2], 1).astype(int))
    if not isinstance(estimator, MultiOutputClassifier):
        assert predictions(LABELS) == list(estimator.predict(PIXELS.reshape(12, -1)))


class Heads(nn.Module):
    def __init__(self, arrange, classes=3):
        super().__init__()
        torch.manual_seed(0)
        self.trunk, self.arrange = nn.Linear(768, 5), arrange
        self.head, self.aux = nn.Linear(5, classes), nn.Linear(5, classes)

    def forward(self, images):
        features = self.trunk(images.flatten(1))
        return self.arrange(self.head(features), features, self.aux(features))


def plain(classes=3):
    return frozen_copy(Heads(lambda logits, *_: logits, classes), IMAGES[:1])


@pytest.mark.parametrize(
    "arrange",
    [
        lambda logits, features, aux: (logits, features),
        lambda logits, features, aux: (logits, features.detach()),
        lambda logits, features, aux: (logits, aux.detach()),
        lambda logits, features, aux: (logits, aux.repeat(1, 2)),
        lambda logits, features, aux: (logits, logits.softmax(1).amax(1), torch.zeros(1)),
        lambda logits, features, aux: {"score": logits.softmax(1).amax(1), "out": logits},
        lambda logits, features, aux: (logits.argmax(1), logits.amax(1), logits),
        lambda logits, features, aux: [logits, F.normalize(features), logits.softmax(1)],
        lambda logits, features, aux: (features[..., None].expand(-1, -1, 2), logits, aux.sum()),
        lambda logits, features, aux: (logits.argmax(1), logits),
        lambda logits, features, aux: {"aux": aux, "embedding": features, "out": logits},
        lambda logits, features, aux: {"z": features, "scores": logits},
        lambda logits, features, aux: namedtuple("Both", "aux_logits logits")(aux, logits),
    ],
)
def test_a_modules_scores_are_found_among_its_outputs(arrange):
    with torch.no_grad():
        assert torch.equal(frozen_copy(Heads(arrange), IMAGES[:1])(IMAGES), plain()(IMAGES))
    check_single_label("mine", parse_source(Heads(arrange)), own_answers(labelled=False))


def own_answers(labelled=True):
    """Images that the main head gets right."""
    pixels = tiny.make_images(40)[0]
    labels = plain()(as_floats(pixels)).argmax(1).numpy()
    return ImageSet.from_arrays(pixels, labels if labelled else None)


@pytest.mark.parametrize("first", [1, 2])
def test_a_doubtful_first_output_is_refused_by_craft_and_without_labels(run, first):
    model, images = Heads(lambda *parts: (parts[first], parts[0])), own_answers()
    with pytest.raises(sp.InputError, match="cannot tell which"):
        sp.craft(model, as_floats(images.read()), images.labels, "fgsm")
    with pytest.raises(sp.InputError, match="cannot tell which"):
        run(surrogates=[model], targets=[], data=images.read())


def test_accuracy_vouches_for_a_first_head_beside_a_second():
    source = parse_source(Heads(lambda logits, _, aux: (logits, aux)))
    assert check_single_label("mine", source, own_answers()) is None
    with pytest.raises(sp.InputError, match="cannot tell which"):
        check_single_label("mine", source, own_answers(labelled=False))


@pytest.mark.parametrize("classes", [2, 3])
def test_labels_with_their_confidence_are_not_scores(classes):
    for top in (lambda s: s.max(1)[::-1], lambda s: s.topk(2)[::-1]):
        with pytest.raises(sp.InputError, match="their confidence"):
            frozen_copy(Heads(lambda logits, *_, top=top: top(logits), classes), IMAGES[:1])


@pytest.mark.parametrize(
    "arrange",
    [
        lambda logits, features, aux: (features, logits),
        lambda logits, features, aux: (features, logits.detach()),
        lambda logits, features, aux: (aux, logits),
        lambda logits, features, aux: (aux, logits.detach()),
        lambda logits, features, aux: (aux.repeat(1, 2), logits),
        lambda logits, features, aux: (logits.softmax(1).amax(1), logits),
        lambda logits, features, aux: {"a": aux, "b": logits},
    ],
)
def test_outputs_that_leave_doubt_are_refused(arrange):
    with pytest.raises(sp.InputError, match="cannot tell which"):
        check_single_label("mine", parse_source(Heads(arrange)), own_answers())


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_a_squeezed_output_is_read_at_any_batch_size(classes):
    squeezed = Heads(lambda logits, *_: logits.squeeze(), classes)
    for count in (1, 2, 3):
        images, labels = IMAGES[:count], torch.zeros(count, dtype=torch.int64)
        assert torch.equal(frozen_copy(squeezed, IMAGES[:1])(images), plain(classes)(images))
        crafted = [
            sp.craft(model, images, labels, "bim:steps=2", eps="8/255")
            for model in (squeezed, plain(classes))
        ]
        assert torch.equal(*crafted)


def test_too_few_rows_are_the_models_failure(run):
    short = nn.Sequential(tiny.second, nn.Identity())
    short[1].forward = lambda scores: scores[:2]
    for role in ("targets", "surrogates"):
        with pytest.raises(sp.ModelError, match=r"short failed.*returned 2 rows"):
            run(role, **{role: {"short": short}})
    with pytest.raises(sp.ModelError, match="returned 2 rows"):
        sp.craft(short, IMAGES, LABELS, "fgsm", eps="8/255")


def save_outputs(path, names, squeeze=False):
    """A linear head for each name. Returns what each gives."""
    weights = np.random.default_rng(0).normal(size=(len(names), 768, 3)).astype(np.float32)
    nodes, shape = [helper.make_node("Flatten", ["x"], ["rows"])], [3] if squeeze else [1, 3]
    for name in names:
        nodes.append(helper.make_node("MatMul", ["rows", f"w{name}"], [f"y{name}"]))
        nodes.append(helper.make_node("Squeeze" if squeeze else "Identity", [f"y{name}"], [name]))
    graph = helper.make_graph(
        nodes,
        "heads",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 16, 16])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names],
        [numpy_helper.from_array(w, f"w{name}") for w, name in zip(weights, names, strict=True)],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), path)
    return IMAGES.flatten(1).numpy() @ weights


def scores_of(spec):
    return parse_source(spec).load().classifier(Classes(3), IMAGES[:1], None).logits(IMAGES)


@pytest.mark.parametrize(
    ("names", "settings", "chosen"),
    [
        (["aux_logits", "logits"], "", 1),
        (["aux_logits", "output"], "", 1),
        (["embedding", "191"], "", 1),
        (["190", "probabilities", "logits"], "", 2),
        (["190", "191"], ":output=191", 1),
        (["Identity:0", "Identity_1:0"], ":output=1", 1),
        (["190", "191"], "", None),
        (["logits", "logits_1"], "", None),
        (["feature_net/dense"], "", 0),
        (["logits"], ":output=absent", None),
    ],
)
def test_an_onnx_output_is_chosen_only_beyond_doubt(tmp_path, names, settings, chosen):
    expected = save_outputs(tmp_path / "m.onnx", names)
    if chosen is None:
        with pytest.raises(sp.InputError, match=f"{names[-1]}.*output="):
            scores_of(f"{tmp_path / 'm.onnx'}{settings}")
    else:
        found = scores_of(f"{tmp_path / 'm.onnx'}{settings}")
        np.testing.assert_allclose(found, expected[chosen], atol=1e-3)


def test_an_oddly_named_output_needs_its_width_or_accuracy_to_vouch_for_it(tmp_path):
    (scores,) = save_outputs(tmp_path / "m.onnx", ["image_embeds"])
    source = parse_source(str(tmp_path / "m.onnx"))
    assert check_single_label("mine", source, ImageSet.from_arrays(PIXELS, LABELS)) is None
    for labels in (None, (scores.argmax(1) == 0).astype(int)):
        with pytest.raises(sp.InputError, match=r"image_embeds.*output="):
            check_single_label("mine", source, ImageSet.from_arrays(PIXELS, labels))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("output score", ["output"]),
        ("label probability", ["label"]),
        ("label output", ["output"]),
        ("label probability output features", ["output"]),
        ("score features", ["features", "score"]),
        ("classes scores", []),
    ],
)
def test_an_onnx_confidence_is_not_its_scores(classes, names, chosen):
    random = np.random.default_rng(0)
    scores = softmax(random.normal(size=(8, classes)), 1)
    top = scores.max(1, keepdims=True)
    rows = {"output": scores, "score": top, "probability": top, "label": scores.argmax(1)[:, None]}
    rows |= {"classes": np.argsort(-scores), "scores": -np.sort(-scores)}
    rows["features"] = random.normal(size=(8, 5))
    assert answering_outputs({name: rows[name] for name in names.split()}) == chosen


def test_an_onnx_probability_that_decides_the_label_is_its_score():
    chances = np.linspace(0.1, 0.9, 8)[:, None]
    assert answering_outputs({"label": (chances > 0.5).astype(int), "p": chances}) == ["p"]


def test_a_one_channel_checkpoint_sees_what_its_processor_makes_of_grey(tmp_path):
    processor = transformers.ViTImageProcessor(size=24, image_mean=[0.4], image_std=[0.2])
    spec, model = save_resnet(tmp_path, processor, num_channels=1)
    greys = [Image.fromarray(image).convert("L") for image in PIXELS]
    expected = model(**processor(greys, return_tensors="pt")).logits
    torch.testing.assert_close(sp.load_model(spec)(IMAGES), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("lost", "cause"),
    [("preprocessor_config.json", "no readable preprocessor"), ("model.safetensors", "folder")],
)
def test_a_local_checkpoint_is_not_blamed_on_the_connection(tmp_path, lost, cause):
    spec, _ = save_resnet(tmp_path)
    (tmp_path / lost).unlink()
    with pytest.raises(sp.InputError, match=cause) as error:
        sp.load_model(spec)
    assert "connection" not in str(error.value)


def test_a_squeezed_onnx_output_is_one_row(tmp_path):
    (expected,) = save_outputs(tmp_path / "m.onnx", ["y"], squeeze=True)
    np.testing.assert_allclose(scores_of(str(tmp_path / "m.onnx")), expected, atol=1e-3)
