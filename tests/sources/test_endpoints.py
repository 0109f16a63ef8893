"""Services on this machine that answer in each usual form, and fail in each usual way."""

import io
import json
import time
from itertools import cycle

import numpy as np
import pytest
from PIL import Image

import spillover as sp
import tiny
from driving import as_floats, cell
from serving import serving
from spillover.data.classes import Classes
from spillover.sources.catalogue import parse_source

PIXELS, LABELS = tiny.make_images(12)
SECRET = "s3cret-t0ken"


def scores_of(png):
    return tiny.scores(np.asarray(Image.open(io.BytesIO(png)))[None])[0]


@pytest.fixture
def service(monkeypatch):
    with serving(monkeypatch) as server:
        server.reply = lambda png: (200, scores_of(png).tolist())
        server.spec = f"{server.url}/predict?v=1:rate=1e6"
        yield server


def predictions(spec, count=12):
    classifier = (
        parse_source(spec).load().classifier(Classes.named(tiny.NAMES), as_floats(PIXELS[:1]))
    )
    return classifier.predict(PIXELS[:count]).tolist()


def ranked(scores):
    pairs = sorted(zip(np.exp(scores) / np.exp(scores).sum(), tiny.NAMES, strict=True))
    return [{"label": name.title(), "score": score} for score, name in pairs[:0:-1]]


@pytest.mark.parametrize(
    "form",
    [
        lambda scores: int(scores.argmax()),
        lambda scores: tiny.NAMES[scores.argmax()],
        lambda scores: scores.tolist(),
        lambda scores: [scores.tolist()],
        lambda scores: {"Label": tiny.NAMES[scores.argmax()], "confidence": 0.9},
        lambda scores: {"scores": scores.tolist(), "label": "in another language"},
        lambda scores: {"scores": dict(zip(tiny.NAMES[::-1], scores[::-1], strict=True))},
        ranked,
    ],
)
def test_each_form_of_reply_gives_the_models_answer(service, form):
    service.reply = lambda png: (200, form(scores_of(png)))
    assert predictions(service.spec) == tiny.indices(PIXELS).tolist()


def test_the_open_inference_protocol_follows_the_metadata(service):
    def infer(body):
        (given,) = json.loads(body)["inputs"]
        scores = tiny.scores(np.reshape(given["data"], given["shape"]))[0]
        outputs = {"features": [0.5] * 7, "logits": scores.tolist()}
        return 200, {
            "outputs": [{"name": k, "datatype": "FP32", "data": v} for k, v in outputs.items()]
        }

    service.reply = infer
    service.metadata = {"inputs": [{"name": "x", "datatype": "UINT8", "shape": [-1, 16, 16, 3]}]}
    for ending in ("", "/infer"):
        spec = f"{service.url}/v2/models/mine{ending}:rate=1e6"
        assert predictions(spec) == tiny.indices(PIXELS).tolist()


def test_a_flaky_service_gives_the_local_functions_audit_and_is_not_asked_twice(
    service, tmp_path, monkeypatch, capfd
):
    faults = [(500, SECRET), (429, "", [("Retry-After", "0")]), (200, b"<html>"), (503, "")]
    lots = np.random.default_rng(0)

    def flaky(png):
        return faults[lots.integers(4)] if lots.random() < 0.05 else (200, scores_of(png).tolist())

    def audit(target, out):
        options = {"surrogates": [tiny.first], "train": tiny.make_images(6, seed=1), "queries": 20}
        return sp.audit(
            {"mine": target}, (PIXELS, LABELS), tmp_path / out, eps="9/255", defences=[], **options
        )

    monkeypatch.setenv("KEY", SECRET)
    service.reply, spec = flaky, f"{service.spec},token=KEY"
    assert audit(spec, "served").exposure.equals(audit(tiny.scores, "local").exposure)
    said = capfd.readouterr().err
    assert "at most 100,000 requests" in said.splitlines()[0]
    assert {token for _, token in service.seen} == {f"Bearer {SECRET}"}
    files = [file for file in (tmp_path / "served").rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in file.read_bytes() for file in files)

    service.seen.clear()
    (tmp_path / "served" / "units").rename(tmp_path / "lost")
    audit(spec, "served")
    assert len({png for png, _ in service.seen}) == 4


def test_a_changed_service_is_asked_anew(service, run):
    def accuracy():
        results = run(targets={"mine": service.spec}, allow_chance=True)
        return cell(results, attack="clean", target="mine").clean_accuracy

    assert accuracy() == 1
    service.reply = lambda png: (200, int(scores_of(png).argmin()))
    assert accuracy() == 0


def test_the_cap_stops_a_command_and_the_next_goes_on(service, run):
    targets = {"mine": f"{service.spec},max_queries=30"}
    with pytest.raises(sp.ModelError, match="had its 30 requests"):
        run(targets=targets)
    assert len(service.seen) == 30
    assert set(run(targets=targets).table.n) == {12}


def test_retry_after_and_the_rate_are_kept(service, monkeypatch):
    waits, replies = [], iter([(429, "", [("Retry-After", "7")]), (200, 0), (200, 1)])
    monkeypatch.setattr(time, "sleep", waits.append)
    service.reply = lambda _png: next(replies)
    assert predictions(f"{service.url}:rate=0.01", 2) == [0, 1]
    # With no real wait, the turns pile up.
    assert waits == pytest.approx([0, 7, 100, 200], abs=5)


@pytest.mark.parametrize(
    ("reply", "cause", "requests"),
    [
        ((307, "", [("Location", "/elsewhere")]), "status 307", 1),
        ((401, SECRET), "status 401", 1),
        ((400, SECRET), "in a row got no answer", 5),
        ((502, SECRET), "in a row got no answer", 30),
        ((429, "", [("Retry-After", "9999")]), "a wait of 9,999", 1),
    ],
)
def test_a_service_that_does_not_work_is_left_alone(service, reply, cause, requests):
    service.reply = lambda _png: reply
    with pytest.raises(sp.ModelError, match=cause) as raised:
        predictions(service.spec)
    assert (len(service.seen), SECRET in str(raised.value)) == (requests, False)


@pytest.mark.parametrize(
    "ending", [f"?api_key={SECRET}", f":token={SECRET}", f":token={SECRET},", f"/p,token={SECRET}"]
)
def test_a_secret_in_the_spec_is_refused_and_not_shown(service, ending):
    with pytest.raises(sp.InputError, match=r"environment variable|key=value") as raised:
        predictions(service.url + ending)
    assert SECRET not in str(raised.value)


def test_a_reply_that_repeats_the_token_is_no_answer(service, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    service.reply = lambda _png: (200, {"label": f"Bad token {SECRET}"})
    assert parse_source(f"{service.spec},token=KEY").load()._replies(PIXELS[:1]) == [None]


def test_a_probability_that_is_written_as_a_whole_number_is_a_score(service):
    # A single score is first tried on patterns, to see whether it is a probability.
    replies = cycle([0.25, 1, 0.75, 0])
    service.reply = lambda _png: (200, next(replies))
    classifier = parse_source(service.spec).load().classifier(Classes(2), as_floats(PIXELS[:1]))
    assert classifier.predict(PIXELS[:4]).tolist() == [0, 1, 1, 0]


def test_two_confident_releases_are_told_apart(service, run):
    def asked(confidence):
        service.reply = lambda png: (
            200,
            [
                {"label": int(scores_of(png).argmax()), "score": confidence},
                {"label": "other", "score": 0.0},
            ],
        )
        service.seen.clear()
        run(targets={"mine": service.spec})
        return len(service.seen)

    first, same, other = map(asked, (0.9999, 0.9999, 0.9995))
    assert same < first <= other
