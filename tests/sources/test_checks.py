"""What is checked on the clean images: tags, a file's convention, and the size."""

import re
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import skops.io
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, softmax
from sklearn.neighbors import KNeighborsClassifier
from statsmodels.stats.contingency_tables import mcnemar
from torch import nn

import spillover as sp
import tiny
from checkpoints import save_resnet
from spillover.auditing.settings import audit_study
from spillover.data.imageset import ImageSet
from spillover.models.ensemble import Ensemble
from spillover.sources.catalogue import parse_source
from spillover.sources.checks.chance import check_above_chance
from spillover.sources.checks.conventions import check_convention, is_clear
from spillover.sources.checks.multi_label import check_single_label, evidence_of_tags
from spillover.sources.inspection import Inspector
from spillover.sources.kinds.onnx_session import open_session
from spillover.sources.size import sample_of, size_advice
from spillover.study.plan.setup import set_up
from spillover.support.progress import Progress

PIXELS, LABELS = tiny.make_images(30)
IMAGES = ImageSet.from_arrays(PIXELS, LABELS)
SAMPLE = sample_of(IMAGES, (16, 16))


def own(pixels):
    """About 2 for the image's class, and −2 for the others."""
    return 2 * tiny.scores(pixels) - 2


def tags(pixels):
    """With a broader tag, which class 0 also has."""
    return expit(np.hstack([own(pixels), 3 * own(pixels)[:, :1]]))


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return torch.tensor(self.function(255 * images.permute(0, 2, 3, 1).numpy()))


def with_gaps(pixels):
    return np.where(tiny.indices(pixels)[:, None] == 1, np.inf, tags(pixels))


@pytest.mark.parametrize(
    "model",
    [
        tags,
        with_gaps,
        Calling(tags),
        Ensemble([Calling(tags), Calling(tags)]),
        lambda pixels: (tags(pixels) > 0.5).astype(int),
    ],
)
def test_independent_tags_are_refused(model):
    with pytest.raises(sp.InputError, match="mine looks like a multi-label model"):
        check_single_label("mine", parse_source(model), IMAGES)


def test_tags_are_refused_though_the_first_image_looks_like_a_softmax():
    module = Calling(lambda pixels: tags(pixels).round())
    with pytest.raises(sp.InputError, match="multi-label"):
        check_single_label("mine", parse_source(module), IMAGES.take(np.arange(1, 30)))


@pytest.mark.parametrize(
    "function",
    [
        own,
        lambda pixels: softmax(own(pixels), 1).round(1),
        lambda pixels: np.ceil(255 * softmax(own(pixels)[:, :2] / 1e3, 1)) / 255,
        lambda pixels: expit(own(pixels)),
        lambda pixels: np.eye(3)[tiny.indices(pixels)],
        lambda pixels: expit(own(pixels)[:, :1]),
        lambda pixels: 0.8 + own(pixels) / 40,
        lambda pixels: np.full((len(pixels), 3), np.nan),
        lambda pixels: 1 / 0,
    ],
)
def test_scores_of_one_class_are_not_taken_for_tags(function):
    for model in (function, Calling(function)):
        assert check_single_label("mine", parse_source(model), IMAGES) is None


def test_a_sigmoid_whose_top_score_is_the_label_is_single_label():
    def generous(pixels):
        return expit(3 * tiny.scores(pixels) + 0.2)

    def outranked(pixels):
        return np.maximum(generous(pixels), 1.0 * (tiny.indices(pixels)[:, None] == [-1, 0, -1]))

    def with_a_lesser_tag(pixels):
        return expit(np.hstack([own(pixels), own(pixels)[:, :1] / 2]))

    unlabelled = ImageSet.from_arrays(PIXELS)
    assert check_single_label("mine", parse_source(generous), IMAGES) is None
    for model, images in [(generous, unlabelled), (outranked, IMAGES), (with_a_lesser_tag, IMAGES)]:
        with pytest.raises(sp.InputError, match=r"single_label=true.*logarithm"):
            check_single_label("mine", parse_source(model), images)
    logarithm = parse_source(lambda pixels: np.log(generous(pixels)))
    assert check_single_label("mine", logarithm, unlabelled) is None


@pytest.mark.parametrize("count", [4, 100])
def test_one_constant_answer_is_never_above_chance(count):
    labels = np.minimum(np.arange(count), 1)
    with pytest.raises(sp.InputError, match="the same answer"):
        check_above_chance("mine", labels, np.ones_like(labels), 2)
    assert check_above_chance("mine", labels[1:], labels[1:], 2) is None


def test_a_rare_tag_that_implies_another_is_told_from_scattered_errors():
    scores = np.full((64, 17), 0.1)
    scores[range(64), np.arange(64) % 16] = 0.8
    erring, implying = scores.copy(), scores.copy()
    erring[range(8), range(1, 9)] = 0.7
    implying[::16, 16] = 0.7
    assert evidence_of_tags(erring) is None
    assert "4 of 64" in evidence_of_tags(implying)


def save_nearest_colour(path, prepare):
    """A model that tells three colours apart, once images are prepared in this way."""
    centres = prepare(COLOURS / 255).astype(np.float32)
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["colour"], axes=[2, 3], keepdims=0),
        helper.make_node("Gemm", ["colour", "centres", "offsets"], ["y"], transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "nearest",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, 16, 16])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 3])],
        [
            numpy_helper.from_array(centres, "centres"),
            numpy_helper.from_array(-(centres**2).sum(1) / 2, "offsets"),
        ],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), path)
    return str(path)


COLOURS = np.array([[60, 50, 20], [75, 50, 30], [60, 55, 60]])
PATCHES = ImageSet.from_arrays(
    np.broadcast_to(COLOURS[LABELS, None, None], PIXELS.shape).astype(np.uint8), LABELS
)


def check(spec, images=PATCHES):
    model = Inspector(images.classes, SAMPLE, can_train=False).inspect("mine", parse_source(spec))
    return check_convention(model, images)


@pytest.mark.parametrize(
    ("prepare", "settings"),
    [
        (
            lambda x: (x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
            "mean=0.485/0.456/0.406,std=0.229/0.224/0.225",
        ),
        (lambda x: 2 * x - 1, "mean=0.5,std=0.5"),
        (lambda x: 255 * x, "scale=255"),
        (lambda x: x[:, ::-1], "bgr=true"),
    ],
)
def test_a_forgotten_convention_is_spelt_out(tmp_path, prepare, settings):
    file = save_nearest_colour(tmp_path / "m.onnx", prepare)
    with pytest.raises(sp.InputError, match=re.escape(f"as {file}:size=16,{settings} ")):
        check(f"{file}:size=16")
    assert check(f"{file}:{settings}") is None
    assert check(f"{file}:scale=1,mean=0,std=1,bgr=false") is None


@pytest.mark.parametrize(
    ("prepare", "given", "forgotten"),
    [
        (lambda x: (x[:, ::-1] - 0.4) / 0.2, "mean=0.4,std=0.2", "bgr=true"),
        (lambda x: 255 * x - 100, "mean=100", "scale=255"),
        (lambda x: 2 * x[:, ::-1] - 1, "bgr=true", "mean=0.5,std=0.5"),
        (lambda x: 2 * x - 1, "scale=255", "mean=127.5,std=127.5"),
    ],
)
def test_the_settings_that_were_not_given_are_still_tried(tmp_path, prepare, given, forgotten):
    file = save_nearest_colour(tmp_path / "m.onnx", prepare)
    with pytest.raises(sp.InputError, match=re.escape(f"as {file}:{given},{forgotten} ")) as error:
        check(f"{file}:{given}")
    assert check(f"{file}:{given},{forgotten}") is None
    assert check(str(error.value).rpartition(" ")[2]) is None


def test_a_sound_file_goes_on_even_if_it_errs(tmp_path):
    file = save_nearest_colour(tmp_path / "m.onnx", lambda x: x)
    for seed in range(5):
        random = np.random.default_rng(seed)
        labels = np.where(random.random(30) < 0.4, random.integers(3, size=30), LABELS)
        assert check(file, PATCHES.with_labels(labels, PATCHES.classes)) is None


def test_an_estimator_that_was_fitted_on_floats_is_noticed(tmp_path):
    rows = PATCHES.read().reshape(30, -1)
    skops.io.dump(KNeighborsClassifier(1).fit(rows / 255, LABELS), tmp_path / "floats.skops")
    skops.io.dump(KNeighborsClassifier(1).fit(rows, LABELS), tmp_path / "bytes.skops")
    with pytest.raises(sp.InputError, match=r"floats\.skops:scale=1 .*floats\.skops:scale=255"):
        check(str(tmp_path / "floats.skops"))
    assert check(str(tmp_path / "bytes.skops")) is None


def test_a_clear_lead_is_mcnemars():
    for wins in range(1, 16):
        for losses in range(wins):
            p = mcnemar([[0, wins], [losses, 0]]).pvalue / 2
            assert is_clear(wins, losses, 128) == (p <= 0.01)
            assert is_clear(wins, losses, 20) == (p <= 0.05)


def test_another_size_is_advised_only_where_it_helps():
    def advice(model):
        return size_advice(parse_source(model), IMAGES.classes, SAMPLE)

    assert "32×32" in advice(nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 3)))
    assert "28×28" in advice(lambda pixels: pixels.reshape(len(pixels), 3, 784).mean(2))
    assert not advice(nn.Conv2d(4, 3, 1))
    assert not advice(lambda pixels: 1 / 0)
    assert not advice(tiny.first)


def test_every_command_screens_its_targets(run, tmp_path):
    file = save_nearest_colour(tmp_path / "m.onnx", lambda x: 255 * x)
    helper = {"surrogates": {"first": tiny.first}, "allow_chance": True, "limit": 3}
    for target, images, cause in [(tags, IMAGES, "multi-label"), (file, PATCHES, ":scale=255")]:
        data, out = (images.read(), LABELS), cause.strip(":")
        with pytest.raises(sp.InputError, match=cause):
            run(out, data=data, targets=[target], **helper)
        with pytest.raises(sp.InputError, match=cause):
            sp.audit(
                target, data, tmp_path / f"audit-{out}", train=tiny.make_images(6, 1), **helper
            )
        with pytest.raises(sp.InputError, match=cause):
            sp.verify(data, data[0], "8/255", targets=target)
    with pytest.raises(sp.InputError, match="multi-label"):
        sp.verify(PIXELS, PIXELS, "8/255", targets=tags)


def test_only_an_audits_target_gets_its_own_crop():
    target, other = "test_resnet:pretrained=false", "test_resnet:pretrained=false,seed=1"
    study = audit_study(target, (PIXELS, LABELS), surrogates=[other])
    sources = set_up(study, Path(), Progress(quiet=True)).sources
    assert sources[target].load().network().processor
    assert not sources[other].load().network().processor


def test_an_encoder_can_be_audited_once_it_is_fine_tuned(tmp_path):
    spec, _ = save_resnet(tmp_path, kind="ResNetModel")
    study = audit_study(spec, (PIXELS, LABELS), train=tiny.make_images(6, 1))
    assert any(probe.model == spec for probe in study.probes)


def test_a_failure_names_the_size_only_if_that_is_its_cause(run, tmp_path):
    for model, is_size in [(nn.Conv2d(3, 3, 32), True), (nn.Conv2d(4, 3, 16), False)]:
        with pytest.raises(sp.InputError, match="fails on a 16×16") as in_run:
            run(surrogates=[model])
        with pytest.raises(sp.InputError, match="fails on a 16×16") as in_audit:
            sp.audit(model, (PIXELS, LABELS), tmp_path / "audit")
        assert ("--size" in str(in_run.value)) == ("--size" in str(in_audit.value)) == is_size


def test_a_function_may_squeeze_its_answer_for_one_image(run):
    targets = {
        "plain": tiny.scores,
        "scores": lambda pixels: tiny.scores(pixels).squeeze(),
        "labels": lambda pixels: tiny.indices(pixels).squeeze(),
    }
    rows = run(targets=targets, chunk=1, limit=3).predictions
    answers = {name: list(group.prediction) for name, group in rows.groupby("target")}
    assert answers["scores"] == answers["labels"] == answers["plain"]


def test_a_miss_on_very_few_images_is_not_blamed_on_the_model():
    with pytest.raises(sp.InputError, match=r"0 of 1 clean image right.*use more images"):
        check_above_chance("mine", np.array([3]), np.array([5]), 1000)
    with pytest.raises(sp.InputError, match="use more images"):
        check_above_chance("mine", np.array([1]), np.array([0]), 2)
    with pytest.raises(sp.InputError, match=r"0 of 2 clean images right.*--label-base 1"):
        check_above_chance("mine", np.array([3, 8]), np.array([2, 7]), 1000)


def test_the_scalings_of_one_file_share_a_session(tmp_path, monkeypatch):
    opened = Mock(wraps=open_session)
    monkeypatch.setattr("spillover.sources.kinds.onnx.open_session", opened)
    source = parse_source(str(save_nearest_colour(tmp_path / "m.onnx", lambda x: x)))
    models = [source.load()]
    models += [other.load() for other in source.conventions().others.values()]
    assert len(models) > 2
    assert opened.call_count == 1
