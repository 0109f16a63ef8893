"""A second command does only what is missing, and never serves a stale result."""

import errno
import shutil
import threading
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image
from torch import nn

import spillover as sp
import tiny
from driving import PLUGIN, cell, predictions, saved_images, write_times
from spillover.api import RunFailed
from spillover.support.storage import cache_folder
from spillover.support.user_code.fingerprint import fingerprint


def cells(results):
    return set(zip(results.table.attack, results.table.target, strict=True))


def units(results):
    return set((results.folder.path / "units").rglob("*.json"))


def test_the_same_command_does_no_work(run):
    first = run()
    done, table = units(first), first.table
    assert run().table.equals(table)
    assert units(first) == done


def test_a_study_grows_without_crafting_anything_twice(run):
    attacks = ["admix:steps=2", "ft-mi-fgsm:r=auto,steps=2"]
    crafted = write_times(run(attacks=attacks, limit=7).folder.path)
    more = {"targets": {"second": tiny.second, "third": tiny.third}, "defences": ["jpeg"]}
    grown = run(attacks=attacks, **more).folder.path
    fresh = run("fresh", attacks=attacks, **more).folder.path
    assert crafted.items() < write_times(grown).items()
    assert saved_images(grown) == saved_images(fresh)
    assert predictions(grown).equals(predictions(fresh))


def test_earlier_cells_stay_when_a_command_names_others(run):
    run()
    results = run(attacks=["fgsm"], targets={"third": tiny.third})
    assert {("pgd:steps=4", "second"), ("fgsm", "third")} <= cells(results)


def test_only_changed_and_damaged_images_are_crafted_again(run, photos):
    folder = run().folder.path
    before = write_times(folder)
    Image.fromarray(tiny.make_images(1, seed=9)[0][0]).save(photos / "ant" / "000.png")
    next(folder.glob("images/**/001.png")).write_bytes(b"damaged")
    next(folder.glob("images/**/002.png")).unlink()
    run()
    redone = {file.name for file, time in write_times(folder).items() if before[file] != time}
    assert redone == {"000.png", "001.png", "002.png"}
    assert saved_images(folder) == saved_images(run("fresh").folder.path)


@pytest.mark.parametrize("role", ["surrogates", "targets"])
def test_changed_weights_are_noticed(run, role):
    run(**{role: {"mine": tiny.Matcher(4)}})
    changed = {role: {"mine": tiny.Matcher(5)}}
    again, fresh = run(**changed).folder.path, run("fresh", **changed).folder.path
    assert saved_images(again) == saved_images(fresh)
    assert predictions(again).equals(predictions(fresh))


def test_a_changed_plugin_or_a_file_that_it_reads_is_noticed(run, tmp_path):
    plugin, weights = tmp_path / "mine.py", tmp_path / "shift.txt"
    shutil.copy(PLUGIN, plugin)
    with plugin.open("a") as file:
        file.write(f"def answer(x): return (indices(x) + int(open({str(weights)!r}).read())) % 3")

    def accuracy():
        results = run(targets={"mine": f"{plugin}:answer"}, allow_chance=True)
        return cell(results, attack="clean", target="mine").clean_accuracy

    weights.write_text("0")
    assert accuracy() == 1
    weights.write_text("1")
    assert accuracy() == 0
    plugin.write_text(
        plugin.read_text().replace("scores(pixels).argmax(1)", "scores(pixels).argmax(1) - 1")
    )
    assert accuracy() == 1


def test_a_changed_attack_under_the_same_name_is_crafted_again(run):
    before = saved_images(run(attacks={"mine": "pgd:steps=2"}).folder.path)
    after = saved_images(run(attacks={"mine": "pgd:steps=3"}).folder.path)
    assert before.keys() == after.keys()
    assert not before.items() & after.items()


def test_fitted_models_are_shared_between_studies(run, tmp_path):
    train = tiny.save_class_folders(tmp_path / "train", 30, seed=1)
    settings = {"train": train, "targets": ["hog-knn:cell=4"], "allow_chance": True}

    def fitted():
        return {file: file.stat().st_mtime_ns for file in cache_folder().rglob("model.json")}

    run(**settings)
    once = fitted()
    run("another", **settings)
    assert len(once) == 1
    assert fitted() == once
    (train / "ant" / "000.png").unlink()
    run("a third", **settings)
    assert len(fitted()) == 2


def test_no_run_overwrites_what_is_not_its_own(run, tmp_path):
    folder = run().folder.path
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    other = tiny.save_class_folders(tmp_path / "other", 12, seed=5)
    half = tiny.save_class_folders(tmp_path / "half", 6)
    for change, cause in [
        ({"data": other}, "other data"),
        ({"targeted": True}, "targeted"),
        ({"passes": 2}, "passes"),
        ({"data": half}, "other data"),
        ({"limit": 6}, "raise --limit"),
        ({"out": "other"}, "not a run folder"),
    ]:
        with pytest.raises(sp.InputError, match=cause):
            run(**change)
    assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("full_after", [0, 2, 9, 17, 24, 31, 38])
def test_a_run_finishes_after_the_disk_was_full(run, monkeypatch, full_after):
    settings = {"shard": 4, "limit": 8}
    writes, replace = count(), Path.replace

    def replace_or_fail(path, target):
        if next(writes) >= full_after:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_fail)
        with pytest.raises(OSError, match="No space"):
            run(**settings)
    resumed, unbroken = run(**settings).folder.path, run("unbroken", **settings).folder.path
    assert predictions(resumed).equals(predictions(unbroken))
    assert not list(resumed.rglob("*.partial"))


class Cramped(nn.Module):
    def forward(self, images):
        if len(images) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return images


def test_running_out_of_memory_halves_the_chunk(run):
    cramped = run(
        surrogates={"first": nn.Sequential(Cramped(), tiny.first)},
        targets={"second": nn.Sequential(Cramped(), tiny.second)},
    )
    assert predictions(cramped.folder.path).equals(predictions(run("roomy").folder.path))


@pytest.mark.parametrize("fails_from", [1, 9])
def test_a_target_that_raises_costs_no_other_results(run, fails_from):
    def broken(pixels):
        if len(pixels) >= fails_from:
            raise KeyError("a missing layer")
        return tiny.indices(pixels)

    with pytest.raises(RunFailed, match="broken failed: KeyError: 'a missing layer'") as raised:
        run(targets={"broken": broken, "second": tiny.second})
    folder = raised.value.results.folder.path
    assert predictions(folder).equals(predictions(run("sound").folder.path))
    crafted = write_times(folder)
    mended = run(targets={"broken": tiny.indices, "second": tiny.second})
    assert "broken" in set(mended.table.target)
    assert write_times(folder) == crafted


def test_a_models_earlier_cells_wait_out_its_failure(run, tmp_path):
    def service(pixels):
        if (tmp_path / "down").exists():
            raise ConnectionError
        return tiny.scores(pixels)

    run(targets=[service])
    (tmp_path / "down").touch()
    with pytest.raises(RunFailed) as raised:
        run(targets=[service], attacks=["bim"])
    assert "service" not in set(raised.value.results.table.target)
    (tmp_path / "down").unlink()
    assert ("pgd:steps=4", "service") in cells(run(targets=[service], attacks=["bim"]))


def test_a_corrected_label_costs_earlier_attacks_only_that_image(run):
    pixels, labels = tiny.make_images(12)
    run(data=(pixels, labels))
    for _ in range(2):
        results = run(data=(pixels, np.r_[1, labels[1:]]), attacks=["bim"])
        assert cell(results, attack="pgd:steps=4", target="second").n == 11
        assert "fewer images" in results.manifest.notes[0]


def test_an_earlier_shuffled_cell_that_a_higher_limit_shrinks_is_noted(run):
    run(controls=["shuffled"], limit=6)
    assert not run(targets=[], limit=9).manifest.notes
    results = run(controls=["shuffled"], targets=[])
    assert cell(results, attack="shuffled(pgd:steps=4)", target="second").n < 6
    assert "fewer images" in results.manifest.notes[0]
    assert not run(controls=["shuffled"]).manifest.notes


def test_cells_of_a_changed_model_are_left_out_with_a_note(run):
    run()
    results = run(targets={"second": tiny.third}, attacks=["bim"])
    assert ("pgd:steps=4", "second") not in cells(results)
    assert "have changed" in results.manifest.notes[0]


def test_weights_that_no_hash_can_reach_are_noticed_by_their_answers(run, tmp_path):
    file, lock = str(tmp_path / "weights"), threading.Lock()

    def native(pixels):
        with lock:
            return tiny.scores(pixels) * safetensors.numpy.load_file(file)["sign"]

    def accuracy(sign):
        safetensors.numpy.save_file({"sign": np.array([sign])}, file)
        results = run(targets=[native], allow_chance=True)
        return cell(results, attack="clean", target="native").clean_accuracy, units(results)

    first = accuracy(1)
    assert accuracy(1) == first
    assert (first[0], accuracy(-1)[0]) == (1, 0)


@pytest.mark.parametrize(
    "model",
    [
        "import neighbour\ndef answer(x): return neighbour.SIGN * tiny.scores(x)",
        "def answer(x):\n import neighbour\n return neighbour.SIGN * tiny.scores(x)",
    ],
    ids=["at load", "when called"],
)
def test_a_plugin_never_gets_a_stale_neighbour_or_that_of_another(run, tmp_path, model):
    for name, sign in (("old", 1), ("new", -1)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "neighbour.py").write_text(f"SIGN = {sign}")
        (tmp_path / name / "model.py").write_text(f"import tiny\n{model}")

    def accuracy(*names):
        targets = {name: f"{tmp_path / name / 'model.py'}:answer" for name in names}
        results = run(targets=targets, allow_chance=True)
        return cell(results, attack="clean", target=names[0]).clean_accuracy

    assert (accuracy("old"), accuracy("new")) == (1, 0)
    (tmp_path / "new" / "neighbour.py").write_text("SIGN = 2")
    assert accuracy("new") == 1
    with pytest.raises(sp.InputError, match="both imported as neighbour"):
        accuracy("old", "new")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_and_hooked_modules_hash_by_what_they_compute(tmp_path):
    def loaded(seed):
        torch.jit.trace(tiny.Matcher(seed), torch.rand(1, 3, 16, 16)).save(tmp_path / "model")
        return [torch.jit.load(tmp_path / "model") for _ in range(2)]

    def hooked(seed):
        models = [tiny.Matcher(seed) for _ in range(2)]
        for model in models:
            model.register_forward_hook(lambda *_: None)
        return models

    for make in (loaded, hooked):
        one, again = map(fingerprint, make(1))
        assert one == again != fingerprint(make(2)[0])


def test_photos_can_be_added_under_the_same_limit(run, photos):
    run(limit=6)
    for name, pixels in zip(tiny.NAMES, tiny.make_images(3, seed=7)[0], strict=True):
        Image.fromarray(pixels).save(photos / name / "0.png")
    assert set(run(limit=6).table.n) == {6}


def test_sweeps_of_other_sites_stay_until_the_images_change(run):
    run(sweeps=["head"], limit=6)
    both = run(sweeps=["fc|head"], limit=6)
    assert set(both.sweep.site) == {"head", "fc|head"}
    assert len(both.manifest.commands) == 2
    notes = run().manifest.notes
    assert any(note.startswith("The earlier sweep of first at head is left out") for note in notes)
