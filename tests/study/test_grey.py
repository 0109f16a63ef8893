"""Grey images are attacked in their one channel."""

import numpy as np
import pytest
import torch
from PIL import Image

import spillover as sp
import tiny

COLOURED, LABELS = tiny.make_images(6)
GREY = COLOURED[..., 0]


def changes(results, attack):
    record = next(record for record in results.manifest.sets if record.attack == attack)
    files = results.folder.images(record, results.folder.read_images().id)
    return np.stack([np.asarray(Image.open(file)) for file in files]).astype(int) - GREY


@pytest.fixture
def run_grey(run):
    return lambda **settings: run(data=(GREY, LABELS), allow_chance=True, **settings)


def test_fgsm_follows_the_gradient_of_the_one_channel(run_grey):
    results = run_grey(attacks=["fgsm"], controls=["shuffled"])
    channel = torch.tensor(GREY[:, None] / 255, dtype=torch.float32, requires_grad=True)
    logits = tiny.first(channel.expand(-1, 3, -1, -1))
    torch.nn.functional.cross_entropy(logits, torch.tensor(LABELS)).backward()
    assert np.array_equal(changes(results, "fgsm"), 8 * channel.grad.sign()[:, 0])
    assert set(np.unique(changes(results, "noise"))) == {-8, 8}
    assert changes(results, "shuffled(fgsm)").shape == GREY.shape


@pytest.mark.parametrize("attack", ["square:queries=5", "pi", "strong-10", "apgd:steps=3"])
def test_every_kind_of_attack_uses_the_whole_budget(run_grey, attack):
    assert np.mean(abs(changes(run_grey(attacks=[attack]), attack)) == 8) > 0.5


def test_an_l2_budget_is_the_one_channels_in_studies_and_in_verify(run_grey):
    results = run_grey(attacks=["bim"], norm="l2", eps=[1])
    for attack in ("bim", "noise"):
        lengths = np.linalg.norm(changes(results, attack) / 255, axis=(1, 2))
        assert ((lengths > 0.95) & (lengths <= 1)).all()
    assert results.distances.l2_max.between(0.95, 1).all()
    crafted = (GREY + changes(results, "bim")).astype(np.uint8)
    assert sp.verify(GREY, crafted, 1, norm="l2", quiet=True).passed
    assert not sp.verify(GREY, crafted, 0.9, norm="l2", quiet=True).passed
