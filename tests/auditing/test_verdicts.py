"""A gate passes only where that was earned, however the same weights are wrapped."""

import json
import os
import traceback

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import spillover as sp
import tiny
from driving import as_floats
from spillover.auditing.effort import Effort
from spillover.auditing.settings import audit_study
from spillover.report.audit import exposure

PIXELS, LABELS = tiny.make_images(66)


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """At 1/255, where little fools the tiny models, so only a doubt can stop a pass."""
    monkeypatch.setattr("spillover.api.save_run_outputs", lambda _results: None)

    def audit(target, images=15, **changes):
        options = {"surrogates": {"first": tiny.first}, "train": (PIXELS[60:], LABELS[60:])}
        options |= {"eps": "1/255", "defences": [], "queries": 3, "fail_above": 0.5} | changes
        data = PIXELS[:images], LABELS[:images]
        return sp.audit(target, data, tmp_path / "audit", quiet=True, **options)

    return audit


class Served(nn.Module):
    def __init__(self, serve):
        super().__init__()
        self.inner, self.serve = tiny.second, serve

    def forward(self, images):
        return self.serve(self.inner, images)


def stepped(images):
    return torch.linspace(0, 1, 256)[(images * 255).round().long()]


def outside_torch(images):
    return torch.tensor(images.detach().numpy() * 1.0)


def rounded(images):
    return (images * 255).round() / 255


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (Served(lambda net, x: net(stepped(x))), "no gradients"),
        (Served(lambda net, x: net(stepped(x)) + 1e-4 * net(x.flip(2))), "dead or masked"),
        (Served(lambda net, x: net(x) + net(outside_torch(x)) / 1.5), "Part of"),
        (Served(lambda net, x: net(outside_torch(x))), "no gradients"),
        (lambda pixels: tiny.scores(pixels) + np.random.rand(len(pixels), 3) / 9, "random"),
        (KNeighborsClassifier(1).fit(PIXELS.reshape(66, -1), LABELS), "no gradients"),
        (tiny.indices, "only labels"),
        (tiny.scores, "3 queries an image are too few"),
    ],
)
def test_a_target_that_was_not_fully_attacked_never_passes(audit, target, cause):
    results = audit(target)
    assert results.verdict.gate == "inconclusive"
    with pytest.raises(sp.InputError, match=cause):
        exposure(results)


def truly_exposed(levels, images):
    """A linear model can be fooled exactly where ε·‖w_y − w_k‖₁ outweighs a lead."""
    weights, inputs = tiny.second.templates, as_floats(PIXELS[:images])
    logits, labels = tiny.second(inputs), torch.tensor(LABELS[:images])
    leads = logits.gather(1, labels[:, None]) - logits
    reach = (weights[labels, None] - weights).abs().sum(2) * levels / 255
    return float((leads < reach).any(1)[logits.argmax(1) == labels].float().mean())


@pytest.mark.parametrize(
    "serve",
    [
        lambda net, x: net(x),
        lambda net, x: (100 * net(x)).softmax(1),
        lambda net, x: net(0.8 * rounded(x) + 0.2 * x),
        lambda net, x: net(2 * x.detach() - x),
        lambda net, x: net(x + torch.randn_like(x) / 2000),
        torch.inference_mode()(lambda net, x: net((x * 255).round().byte() / 255).softmax(1)),
    ],
)
def test_the_exposure_is_the_true_one_however_the_module_is_wrapped(audit, serve):
    results = audit(Served(serve), images=30, eps="3/255", fail_above=0.9)
    assert results.verdict.gate == "pass"
    assert exposure(results) == pytest.approx(truly_exposed(3, 30))


def test_later_images_are_attacked_only_while_they_stand(audit, monkeypatch):
    monkeypatch.setattr(Effort, "thorough", 32)
    results = audit(tiny.second, images=60, eps=["3/255", "4/255"], defences=["jpeg"], limit=60)
    rates = results.exposure.set_index(["eps", "attacker"])
    for levels in (3, 4):
        found = rates.loc[levels / 255, "any"]
        assert (found.n, found.success_rate) == (60, pytest.approx(truly_exposed(levels, 60)))
    assert set(results.mitigations.n) == {rates.loc[4 / 255, "queries"].n} == {32}
    white_box = results.image_distances.query("attack.str.startswith('auto') and eps > 0.015")
    carried = (white_box.linf < 0.015).to_numpy()
    assert carried[32:].any()
    assert not carried[:32].any()


def test_a_target_that_gives_labels_is_asked_only_until_it_is_fooled(audit):
    results = audit(tiny.indices, images=30, eps="96/255", queries=4)
    (asking,) = (record for record in results.manifest.sets if record.asked)
    assert 1 <= asking.queries_used < asking.queries == 4
    rates = results.exposure.set_index("attacker").success_rate
    assert rates["queries"] > rates["noise"]


def test_a_service_passes_only_if_its_scores_tell_the_queries_something(audit, monkeypatch):
    monkeypatch.setattr(Effort, "queries", 5)
    assert audit({"mine": tiny.scores}, queries=None).verdict.gate == "pass"
    coarse = audit({"mine": lambda pixels: np.eye(3)[tiny.indices(pixels)]}, queries=None)
    assert coarse.verdict.gate == "inconclusive"
    assert "never changed, or were often missing, on 15 images" in coarse.verdict.doubt.cause


def test_a_failed_attack_leaves_the_gate_open(audit, monkeypatch):
    def fail(*_):
        raise OSError("429 for ?key=secret")

    monkeypatch.setattr("spillover.attacks.square.Square.__call__", fail)
    with pytest.raises(sp.ModelError, match="key=secret") as raised:
        audit(tiny.second)
    verdict = raised.value.results.verdict
    assert (verdict.gate, "failed (OSError)" in verdict.doubt.cause) == ("inconclusive", True)


def test_a_target_that_only_guesses_never_passes(audit):
    stubborn = Served(lambda net, x: net(x) + torch.tensor([99.0, 0, 0]))
    verdict = audit(stubborn, images=30, allow_chance=True).verdict
    assert (verdict.gate, "only guesses" in verdict.doubt.cause) == ("inconclusive", True)


def test_a_service_that_skips_clean_images_never_passes(audit, monkeypatch):
    def picky(pixels):
        return [row if row.argmax() else None for row in tiny.scores(pixels)]

    monkeypatch.setattr(Effort, "queries", 5)
    verdict = audit(picky, queries=None).verdict
    assert (verdict.gate, "5 clean images" in verdict.doubt.cause) == ("inconclusive", True)


def test_queries_that_were_refused_are_asked_again(audit, monkeypatch):
    def limited(pixels):
        querying = any(call.filename.endswith("square.py") for call in traceback.extract_stack())
        return None if querying and os.environ["SPILLOVER_TEST_BUSY"] else tiny.scores(pixels)

    monkeypatch.setattr(Effort, "queries", 5)
    monkeypatch.setenv("SPILLOVER_TEST_BUSY", "yes")
    assert "often missing" in audit(limited, queries=None).verdict.doubt.cause
    monkeypatch.setenv("SPILLOVER_TEST_BUSY", "")
    assert audit(limited, queries=None).verdict.gate == "pass"


def test_a_pass_does_not_outlive_an_audit_that_stopped(audit, tmp_path):
    assert audit({"mine": tiny.second}).verdict.gate == "pass"
    with pytest.raises(sp.InputError):
        audit({"mine": Served(lambda net, x: 1 / 0)})
    assert json.loads((tmp_path / "audit/audit.json").read_text())["verdict"] == "inconclusive"
    assert audit({"mine": tiny.second}).verdict.gate == "pass"


def test_images_are_added_until_the_interval_clears_the_limit(audit, monkeypatch):
    monkeypatch.setattr(Effort, "images", 6)
    # Wilson's bound is 24% with no success on 12 images, and 20% with one on 24.
    for _ in range(2):
        results = audit(tiny.second, images=60, fail_above=0.22)
        assert (results.verdict.gate, results.manifest.data.images) == ("pass", 24)
    limited = audit(tiny.second, images=60, fail_above=0.05, limit=30).verdict
    assert (limited.gate, "--limit" in limited.doubt.remedy) == ("inconclusive", True)
    spent = audit(tiny.second, images=60, fail_above=0.05)
    assert (spent.verdict.gate, spent.manifest.data.images) == ("inconclusive", 60)


def test_an_unnamed_target_is_not_taken_for_a_surrogate_of_its_class():
    data = PIXELS[:30], LABELS[:30]
    study = audit_study(tiny.second, data, surrogates=[tiny.first, tiny.third])
    assert study.models[study.audit.target] is tiny.second
    assert list(study.named_surrogates.values()) == [tiny.first, tiny.third]
    assert {probe.model for probe in study.probes} == {study.audit.target}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_file_is_decided_as_its_module_is(tmp_path):
    torch.onnx.export(tiny.second, (as_floats(PIXELS[:1]),), tmp_path / "m.onnx", dynamo=False)
    options = {"surrogates": [tiny.first], "eps": "3/255", "defences": [], "queries": 2}
    options |= {"train": (PIXELS[60:], LABELS[60:]), "fail_above": 0.9, "quiet": True}
    sp.audit(tmp_path / "m.onnx", (PIXELS[:30], LABELS[:30]), tmp_path / "audit", **options)
    stored = json.loads((tmp_path / "audit" / "audit.json").read_text())
    assert (stored["verdict"], stored["complete"]) == ("pass", True)
    assert stored["exposure"][0]["rate"] == pytest.approx(truly_exposed(3, 30))
