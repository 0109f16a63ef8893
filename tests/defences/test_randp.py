import numpy as np
import pytest
import torch
import torch.nn.functional as F

from defences.stand_ins import Scripted, draws_for, random_pixels
from spillover.defences.randp import RandP


def test_each_pass_is_a_nearest_enlargement_on_grey():
    pixels = random_pixels(1, 299, 299)
    original = torch.tensor(pixels, dtype=torch.float64).permute(0, 3, 1, 2)
    target = Scripted()
    RandP().predict(target, pixels, draws_for(pixels))

    passes = []
    for (canvas,) in target.seen:
        assert canvas.shape == (331, 331, 3)
        # No 8-bit level is exactly one half.
        rows, columns = np.nonzero(canvas[..., 0] != 0.5)
        shown = np.round(255 * canvas[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1])
        expected = F.interpolate(original, len(shown), mode="nearest")[0].permute(1, 2, 0).numpy()
        flipped = np.array_equal(shown[:, ::-1], expected)
        assert flipped or np.array_equal(shown, expected)
        passes.append((len(shown), rows[0], columns[0], flipped))

    sides, tops, lefts, flips = zip(*passes, strict=True)
    assert target.resized == [False] * 30
    assert 310 <= min(sides) < 313
    assert 327 < max(sides) < 331
    assert tops != lefts
    assert 8 < sum(flips) < 22


def test_small_images_reach_every_size_and_offset():
    pixels = np.zeros((400, 32, 64, 3), np.uint8)
    target = Scripted()
    RandP(passes=1).predict(target, pixels, draws_for(pixels))
    (canvases,) = target.seen
    assert canvases.shape == (400, 35, 71, 3)
    inside = (canvases == 0).any((2, 3))
    placements = set(zip(inside.sum(1), inside.argmax(1), strict=True))
    assert placements == {(height, top) for height in (33, 34, 35) for top in range(36 - height)}


@pytest.mark.parametrize(
    ("logits", "winner"),
    [([[100, 0], [0, 5], [0, 5]], 1), ([[5, 0], [0, 0.1], [0, 0.1]], 0)],
    ids=["not logits", "not votes"],
)
def test_probabilities_are_summed(logits, winner):
    pixels = random_pixels(1, 8, 8)
    assert RandP(passes=3).predict(Scripted(*logits), pixels, draws_for(pixels)) == [winner]
