"""The user's own defences, and their faults."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms import Normalize

import spillover as sp
import tiny
from attacks.tiny import assert_same, batch, cnn, first_gradient, gradient
from driving import cell, predictions
from spillover.attacks.recipe import Recipe
from spillover.attacks.through import Through
from spillover.defences.base import Filter


@dataclass(frozen=True)
class Coarse(Filter):
    step: int = 32

    def apply(self, pixels):
        return pixels // self.step * self.step


def coarse(pixels):
    return pixels // 32 * 32


class CoarseModule(nn.Module):
    def forward(self, images):
        return (images * 255).round().div(32).floor() * 32 / 255


class Noisy(nn.Module):
    def forward(self, images):
        return images + 0.3 * torch.randn_like(images)


def test_each_form_gives_the_same_answers_and_can_be_gone_through(run):
    defences = {"class": Coarse, "function": coarse, "module": CoarseModule()}
    defences["file"] = f"{__file__}:Coarse:step=32"
    results = run(defences=defences, attacks=["pgd+through:steps=4"])
    rows = results.predictions.query("target == 'second' and attack == 'noise'")
    expected = tiny.second(
        torch.tensor(coarse(results.images("noise").read())).permute(0, 3, 1, 2) / 255
    )
    aware = [results.images(f"pgd+through:steps=4 ({name})").read() for name in defences]
    for name, images in zip(defences, aware, strict=True):
        assert list(rows[rows.defence == name].prediction) == expected.argmax(1).tolist()
        assert np.array_equal(images, aware[0])
    assert not results.table.dead_gradients.any()


def test_an_attack_goes_through_a_purifiers_own_gradient(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    model, (images, labels) = cnn(), batch()
    purifier = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.Sigmoid()).double()
    found = first_gradient(model, images, labels, Recipe((Through(purifier, draws=1),)))
    assert_same(found, gradient(lambda x: model(purifier(x)), images, labels), 1e-9)


def test_a_random_one_answers_each_image_whatever_its_batch(run):
    first, second = (run(str(shard), defences=[Noisy()], shard=shard) for shard in (3, 12))
    assert predictions(first.folder.path).equals(predictions(second.folder.path))
    aware = run(defences=[Noisy()], attacks=["fgsm+through:draws=3"]).table
    assert aware.gradient_passes.max() == 3
    equal = run("equal", defences=[Noisy(), coarse], attacks=["bim+through"], passes=8).table
    assert set(equal.gradient_passes) == {0, 8}


def test_a_changed_defence_is_scored_again(run, monkeypatch):
    def by_environment(pixels):
        return pixels * np.uint8(os.environ["KEEP"])

    for keep, accuracy in ("1", 1), ("0", 1 / 3):
        monkeypatch.setenv("KEEP", keep)
        results = run(defences={"mine": by_environment})
        row = cell(results, attack="clean", defence="mine", target="second")
        assert row.clean_accuracy == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("defence", "cause"),
    [
        (lambda pixels: pixels / 255, "returned float64"),
        (nn.Flatten(), "Return N×3×H×W floats"),
        (nn.Threshold(2, 255), "Return images in"),
        (Normalize([0.5], [0.5]), "Return images in"),
        (lambda pixels: pixels.clamp(0, 1), "The defence mine failed .AttributeError"),
        (3, "is not a defence"),
    ],
)
def test_faults_name_the_defence(run, defence, cause):
    with pytest.raises(sp.InputError, match=cause):
        run(defences={"mine": defence})


def test_a_fault_on_real_images_does_not_blame_the_target(run):
    def fussy(pixels):
        assert len(pixels) <= 8, "too many"
        return pixels

    with pytest.raises(sp.InputError, match="The defence fussy failed") as caught:
        run(defences=[fussy])
    assert isinstance(caught.value.__cause__, AssertionError)


def test_one_with_its_own_generator_is_known_to_be_random(run):
    def dithered(pixels):
        return pixels ^ np.random.default_rng().integers(2, size=pixels.shape, dtype=np.uint8)

    assert run(defences=[dithered], attacks=["fgsm+through"]).table.gradient_passes.max() == 4
