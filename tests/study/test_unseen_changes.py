"""A rerun equals a new run, even after a change that no hash of the user's objects can see."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import spillover as sp
import tiny
from driving import predictions, saved_images, write_times
from spillover.attacks.parts import Update
from spillover.attacks.updates import Momentum
from spillover.report.export import export, save_run_outputs
from spillover.study.training import train_model
from spillover.support.progress import Progress

ROUGHEST = np.abs(np.diff(tiny.make_images(60)[0].astype(int), axis=2)).mean((1, 2, 3)).max()


def setting():
    return float(os.environ["SPILLOVER_TEST_SETTING"])


@pytest.fixture
def change(monkeypatch):
    monkeypatch.setenv("SPILLOVER_TEST_SETTING", "0")
    return lambda: monkeypatch.setenv("SPILLOVER_TEST_SETTING", "1")


class Configured(tiny.Matcher):
    def forward(self, images):
        return super().forward(images + setting() * (images.roll(1, 2) - images) / 3)


def labels_only(pixels):
    """The change leaves every clean label as it is."""
    return (tiny.scores(pixels) + np.array([setting(), 0, 0]) / 2).argmax(1)


def guarded(pixels):
    """A detector that only changed images set off."""
    rough = np.abs(np.diff(pixels.astype(int), axis=2)).mean((1, 2, 3)) > ROUGHEST
    return np.where((rough & bool(setting()))[:, None], np.nan, tiny.scores(pixels))


@dataclass(frozen=True)
class Masked(Update):
    def __call__(self, direction, state):
        return direction * (torch.arange(16) >= 8 * setting())


@pytest.mark.parametrize(
    "settings",
    [
        {"targets": {"mine": Configured(2)}},
        {"surrogates": {"mine": Configured(1)}},
        {"targets": {"mine": labels_only}},
        {"targets": {"mine": guarded}},
        {"attacks": {"mine": Masked()}},
    ],
    ids=["target", "surrogate", "labels", "detector", "attack"],
)
def test_a_change_in_the_environment_is_noticed(run, change, settings):
    settings = settings | {"eps": ["6/255"]}
    before = predictions(run(**settings).folder.path)
    change()
    again, fresh = run(**settings).folder.path, run("fresh", **settings).folder.path
    assert saved_images(again) == saved_images(fresh)
    assert predictions(again).equals(predictions(fresh))
    assert not predictions(again).equals(before)


def test_a_file_that_matters_only_to_later_images_is_noticed(run, tmp_path):
    file = tmp_path / "signs.npy"

    @dataclass(frozen=True)
    class ByClass(Update):
        def __call__(self, direction, state):
            return direction * torch.from_numpy(np.load(file))[state.labels].view(-1, 1, 1, 1)

    np.save(file, np.array([1, 1, 1]))
    run(attacks=[ByClass()])
    np.save(file, np.array([1, 1, -1]))
    again, fresh = (run(out, attacks=[ByClass()]).folder.path for out in ("run", "fresh"))
    assert saved_images(again) == saved_images(fresh)


def test_earlier_budgets_of_a_changed_attack_are_left_out(run, change):
    run(attacks={"mine": Masked()}, eps=["4/255"])
    change()
    results = run(attacks={"mine": Masked()}, eps=["8/255"])
    assert set(results.table.query("attack == 'mine'").eps) == {8 / 255}
    assert "have changed" in results.manifest.notes[0]


def test_a_random_model_is_not_taken_for_a_changed_one(run):
    def noisy(pixels):
        return tiny.scores(pixels) + np.random.default_rng().normal(0, 0.01, (len(pixels), 3))

    first, second = (run(targets=[noisy]).manifest.models for _ in range(2))
    assert first == second


def test_new_code_crafts_again_only_if_it_gives_other_pixels(run, photos, tmp_path, monkeypatch):
    train = tiny.save_class_folders(tmp_path / "train", 6, seed=1)
    train_model("small-cnn:epochs=1", train, tmp_path / "net", Progress(quiet=True))
    settings = {"surrogates": {"net": str(tmp_path / "net")}, "targets": [], "allow_chance": True}
    settings |= {"attacks": ["mi-fgsm:steps=3"], "limit": 3}
    folder = run(**settings).folder.path
    written, images = write_times(folder), saved_images(folder)

    monkeypatch.setattr("spillover.study.units.missing_images.code_version", lambda: "moved")
    run(**settings)
    assert write_times(folder) == written

    monkeypatch.setattr("spillover.study.units.missing_images.code_version", lambda: "edited")
    monkeypatch.setattr(Momentum, "__call__", lambda _self, direction, _state: -direction)
    run(**settings)
    assert not images.items() & saved_images(folder).items()


def test_exports_follow_the_run_and_the_users_files_stay(run):
    results = run(limit=6, eps=["4/255", "8/255"])
    folder = results.folder.path
    export(results)
    (folder / "figures" / "mine.png").touch()
    assert (folder / "figures" / "budget.pdf").exists()
    save_run_outputs(run(drop_earlier=True))
    assert all("of 12" in (folder / name).read_text() for name in ("tables.tex", "report.md"))
    assert ",12," in (folder / "tables" / "seeds.csv").read_text()
    assert not (folder / "figures" / "budget.pdf").exists()
    assert (folder / "figures" / "mine.png").exists()


@pytest.mark.parametrize("lost", [["images"], ["images", "predictions"]])
def test_a_lost_list_of_images_is_made_again(run, tmp_path, lost):
    folder = run().folder.path
    before, written = predictions(folder), write_times(folder)
    for name in lost:
        (folder / f"{name}.parquet").unlink()
    if lost == ["images"]:
        with pytest.raises(sp.InputError, match="other data"):
            run(data=tiny.save_class_folders(tmp_path / "other", 12, seed=5))
    run()
    assert predictions(folder).equals(before)
    assert write_times(folder) == written
