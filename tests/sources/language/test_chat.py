"""A chat server on this machine, which sees the tiny world's patterns and fails when told to."""

import base64
import io
import json
import re
from collections import defaultdict
from itertools import count

import numpy as np
import pytest
from PIL import Image

import spillover as sp
import tiny
from driving import cell, predictions
from serving import serving
from spillover.report.export import save_run_outputs

SECRET = "s3cret-t0ken"


def asked(body):
    (message,) = json.loads(body)["messages"]
    image, text = message["content"]
    png = base64.b64decode(image["image_url"]["url"].removeprefix("data:image/png;base64,"))
    options = {name: letter for letter, name in re.findall(r"^(\w)\. (.*)$", text["text"], re.M)}
    return np.asarray(Image.open(io.BytesIO(png))), options


def letter(body, pick=max):
    pixels, options = asked(body)
    scores = dict(zip(tiny.NAMES, tiny.scores(pixels[None])[0], strict=True))
    return options[pick(options, key=lambda name: scores.get(name, -np.inf))]


def completion(content, model="seer-1", **more):
    return 200, {"model": model, "choices": [{"message": {"content": content, **more}}]}


@pytest.fixture
def chat(monkeypatch):
    with serving(monkeypatch) as server:
        server.reply = lambda body: completion(f"Answer: {letter(body)}")
        server.spec = f"chat:org/seer:7b:url={server.url}/v1,rate=1e6"
        yield server


def of(table, target):
    return table.xs(target, level="target").prediction.tolist()


def test_with_every_class_on_offer_it_answers_as_the_function_behind_it(chat, run, tmp_path):
    (plugin := tmp_path / "mine.py").write_text("def coarse(pixels):\n    return pixels // 9 * 9\n")
    run(
        targets={"chat": chat.spec, "function": tiny.indices},
        defences=["jpeg", "randp:passes=2", f"{plugin}:coarse"],
        limit=6,
    )
    table = predictions(tmp_path / "run")
    labels = table.drop("randp:passes=2", level="defence")
    assert of(labels, "chat") == of(labels, "function")
    assert set(of(table, "chat")) == {0, 1, 2}
    body = json.loads(chat.seen[0][0])
    assert (body["model"], body["temperature"]) == ("org/seer:7b", 0)
    assert chat.last_path == "/v1/chat/completions"


def test_an_image_has_one_question_and_nothing_else_is_asked(chat, run, tmp_path):
    options = {"targets": {"chat": f"{chat.spec},choices=2"}, "targeted": True}
    results = run(**options)
    assert len(chat.seen) == len(set(chat.seen)) == len(results.replies) == 3 * 12
    aims = results.predictions.groupby("id", observed=True)[["label", "target_label"]].first()
    for image_id, own in results.replies.groupby("id"):
        (question,) = set(own.question)
        assert set(re.findall("ant|bee|cat", question)) == {
            tiny.NAMES[i] for i in aims.loc[image_id]
        }

    chat.seen.clear()
    (tmp_path / "run" / "units").rename(tmp_path / "lost")
    assert run(**options).replies.equals(results.replies)
    assert len(chat.seen) == 8


def test_a_refusal_is_no_answer_and_the_gallery_shows_it_as_text(chat, run, photos):
    clean = {np.asarray(Image.open(file)).tobytes() for file in photos.rglob("*.png")}
    refusals = [
        completion("<script>I can't say if it's a cat\ud800"),
        completion(None, refusal="A"),
    ]

    def reply(body):
        if asked(body)[0].tobytes() in clean:
            return completion([{"type": "text", "text": letter(body)}])
        return refusals[len(chat.seen) % 2]

    chat.reply = reply
    results = run(targets={"chat": chat.spec, "second": tiny.second})
    attacked = cell(results, attack="pgd:steps=4", target="chat")
    assert (attacked.no_answers, attacked.n_correct) == (12, 0)
    save_run_outputs(results)
    page = (results.folder.path / "report.html").read_text()
    assert "&lt;script&gt;I can" in page
    assert "<script>" not in page


def ended(reason, content=None):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": reason}]}


@pytest.mark.parametrize("content", [None, "A"])
def test_a_filtered_reply_is_a_refusal_and_is_paid_for_once(chat, run, content):
    sound = chat.reply
    chat.reply = lambda body: (
        ended("content_filter", content) if body in bodies()[12:] else sound(body)
    )

    def bodies():
        return list(dict.fromkeys(body for body, _ in chat.seen))

    for _ in range(2):
        results = run(targets={"chat": chat.spec})
    assert cell(results, attack="pgd:steps=4", target="chat").no_answers == 12
    assert len(chat.seen) == 36 + 8


def test_a_flaky_server_gives_the_same_results_and_its_token_is_not_kept(chat, run, monkeypatch):
    steady = run("steady", targets={"chat": chat.spec})
    faults, sound = [(500, SECRET), (429, "", [("Retry-After", "0")]), (200, b"<")], chat.reply
    chat.seen.clear()
    chat.reply = lambda body: sound(body) if len(chat.seen) % 4 else faults[len(chat.seen) % 3]
    monkeypatch.setenv("KEY", SECRET)
    flaky = run(targets={"chat": f"{chat.spec},token=KEY"})
    assert flaky.replies.equals(steady.replies)
    assert {token for _, token in chat.seen} == {f"Bearer {SECRET}"}
    files = [file for file in flaky.folder.path.rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((400, SECRET), "takes images"),
        ((401, SECRET), "status 401"),
        (ended("length"), "Raise max_tokens"),
        (ended("length", "<think>It has"), "Raise max_tokens"),
        ((200, {"error": "busy"}), "no answer on any clean image"),
    ],
)
def test_a_server_that_does_not_work_has_failed(chat, run, reply, cause):
    chat.reply = lambda _body: reply
    with pytest.raises(sp.ModelError, match=cause):
        run(targets={"chat": chat.spec})
    assert len(chat.seen) <= 12


def test_the_cap_stops_a_command_and_the_next_goes_on(chat, run):
    targets = {"chat": f"{chat.spec},max_queries=30"}
    with pytest.raises(sp.ModelError, match="had its 30 requests"):
        run(targets=targets)
    assert len(run(targets=targets).replies) == 36


def test_replies_outlive_new_wording_and_wavering_but_not_a_new_model(chat, run):
    def requests(reply):
        chat.seen.clear()
        chat.reply = reply
        run(targets={"chat": chat.spec}, allow_chance=True)
        return len(chat.seen)

    tries = defaultdict(count)
    assert requests(chat.reply) == 36
    assert requests(lambda body: completion(f"({letter(body)})")) == 8
    assert requests(lambda body: completion(letter(body, max if next(tries[body]) else min))) == 16
    assert requests(lambda body: completion(letter(body), model="seer-2")) > 36
    assert requests(lambda body: completion(letter(body, min), model="seer-2")) > 36


def test_a_reasoning_model_gets_no_temperature_and_may_have_one_unlikely_reply(chat, run):
    targets = {"chat": f"{chat.spec},reasoning=true"}
    run(targets=targets)
    assert json.loads(chat.seen[0][0]).keys() == {"model", "messages", "max_completion_tokens"}
    chat.seen.clear()
    chat.reply = lambda body: completion(letter(body, min if body == chat.seen[0][0] else max))
    run(targets=targets)
    assert len(chat.seen) == 3 + 7


def test_a_relabelled_image_is_asked_its_new_question(chat, run, photos, tmp_path):
    files = sorted(photos.rglob("*.png"))

    def questions(first_label):
        labels = [first_label, *(file.parent.name for file in files[1:])]
        rows = [f"{file.relative_to(tmp_path)},{a}" for file, a in zip(files, labels, strict=True)]
        (table := tmp_path / "labels.csv").write_text("\n".join(["filename,label", *rows]))
        replies = run(data=table, targets={"chat": f"{chat.spec},choices=2"}).replies
        return set(replies[replies.id.str.contains(files[0].stem)].question)

    for name in tiny.NAMES:
        (question,) = questions(name)
        assert name in question


def test_a_model_that_always_picks_one_letter_is_refused(chat, run):
    chat.reply = lambda _body: completion("A")
    with pytest.raises(sp.InputError, match="guessing among 3 choices"):
        run(targets={"chat": chat.spec})


def test_so_is_one_that_always_names_the_commonest_class(chat, run, photos):
    for file in [*sorted(photos.glob("bee/*"))[1:], *sorted(photos.glob("cat/*"))[1:]]:
        file.unlink()
    chat.reply = lambda _body: completion("An ant.")
    with pytest.raises(sp.InputError, match=r"66\.7% of 6 clean images right, by always giving"):
        run(targets={"chat": chat.spec})


def test_an_attack_that_asks_the_target_asks_each_images_question(chat, run):
    def crafted(target, out):
        results = run(out, targets=[target], attacks=["dim+ask:rounds=3"], eps=["5/255"], limit=6)
        return results.images("dim+ask:rounds=3").read(), results.manifest.sets[-1].queries_used

    ours, theirs = crafted(chat.spec, "chat"), crafted(tiny.indices, "function")
    assert np.array_equal(ours[0], theirs[0])
    assert 1 < ours[1] == theirs[1]


def test_verify_scores_it_as_it_scores_the_function(chat, photos):
    targets = {"chat": chat.spec, "function": tiny.indices}
    table = sp.verify(photos, photos, "8/255", targets=targets, quiet=True).scores
    assert table.accuracy.tolist() == [1] * 6
    assert len(chat.seen) == 12


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("chat:seer", "Give the model's server"),
        ("chat:url={url}", "model's name"),
        ("chat:seer:url=file:///seer", "Give the model's server"),
        (f"chat:seer:url={{url}}?api_key={SECRET}", "environment variable"),
        (f"chat:seer:url={{url}},token={SECRET}", "environment variable"),
        (f"chat:seer:url={{url}},key={SECRET}", "Unknown setting"),
        ("chat:seer:url={url},choices=27", "choices=27 is not valid"),
        ("chat:seer:url={url},seed=1,seed=2", "once"),
    ],
)
def test_a_bad_spec_is_refused_before_any_request(chat, run, spec, cause):
    with pytest.raises(sp.InputError, match=cause) as raised:
        run(targets={"chat": spec.format(url=chat.url)})
    assert SECRET not in str(raised.value)
    assert not chat.seen


def test_it_needs_names_and_cannot_be_a_surrogate(chat, run, tmp_path):
    with pytest.raises(sp.InputError, match="cannot be a surrogate"):
        run(surrogates=[chat.spec])
    with pytest.raises(sp.InputError, match="needs their names"):
        run("numbered", data=tiny.make_images(6), targets=[chat.spec])
    (names := tmp_path / "names.txt").write_text("\n".join([*tiny.NAMES, "dog"]))
    targets = {"chat": f"{chat.spec},classes={names}"}
    results = run("named", data=tiny.make_images(6), targets=targets)
    assert cell(results, attack="clean", target="chat").clean_accuracy == 1
    assert results.replies.question.str.contains("dog").all()
