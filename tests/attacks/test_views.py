"""The later views, against the same operations done on one image at a time."""

import math
from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import fft, ndimage, stats
from torchvision.transforms.functional import rotate

from attacks.tiny import EPS, assert_same, batch, cnn, gradient, rows_for, watch
from spillover.attacks.views import operators
from spillover.attacks.views.blocks import BSR, SIA, PatchOut
from spillover.attacks.views.noise import SSM, Damp, Jitter
from spillover.attacks.views.operators import OPERATORS, OPS
from spillover.attacks.views.resizing import DEM, DIM, Affine

MODEL = cnn()
IMAGES, LABELS = batch(size=(12, 10))


def diversified(image, rate, draws):
    """Bilinear DIM on black, by torch's own resizing."""
    side = image.shape[2]
    padded = round(side * rate)
    enlarged = side + int(draws.uniform() * (padded - side))
    top, left = (int(draws.integers(padded - enlarged + 1)) for _ in range(2))
    margins = left, padded - enlarged - left, top, padded - enlarged - top
    larger = F.pad(F.interpolate(image, enlarged, mode="bilinear"), margins)
    return F.interpolate(larger, side, mode="bilinear")


def rotated(image, degrees, fill=0.0):
    options = {"reshape": False, "order": 1, "mode": "grid-constant", "cval": fill}
    return torch.tensor(ndimage.rotate(image.numpy(), degrees, (-1, -2), **options))


@pytest.mark.parametrize("chunk", [1, None])
def test_dem_averages_logits_before_the_loss(monkeypatch, chunk):
    def fade(_self, images, rows):
        return images / (1 + rows.copy.view(-1, 1, 1, 1))

    monkeypatch.setattr(DEM, "__call__", fade)
    seen = watch(
        MODEL, IMAGES, LABELS, "sim+dem:steps=1,kernel=1,scales=2,sim.background=black", chunk=chunk
    )

    def fused(scale):
        return lambda x: sum(MODEL(x / scale / (1 + i)) for i in range(5)) / 5

    expected = sum(gradient(fused(scale), IMAGES, LABELS) for scale in (1, 2)) / 2
    assert_same(torch.cat(seen.directions), expected)


@pytest.mark.parametrize(("copy", "rate"), [*enumerate([1.14, 1.27, 1.40, 1.53, 1.66])])
def test_each_copy_of_dem_is_dim_at_its_rate(copy, rate):
    images, _ = batch(4, (30, 41))
    rows = rows_for(images, copy)
    rows.draws.uniform()  # DIM first draws whether to apply.
    assert torch.equal(DEM()(images, rows), DIM(1, rate)(images, rows_for(images, copy)))


def test_ssm_scales_the_spectrum_of_a_noisy_image():
    draws, shape = rows_for(IMAGES).draws, IMAGES.shape[1:]
    spectrum = fft.dctn(IMAGES + EPS * draws.normal(*shape).double(), axes=(2, 3))
    expected = fft.idctn(spectrum * draws.uniform(*shape, low=0.5, high=1.5).numpy(), axes=(2, 3))
    assert_same(SSM()(IMAGES, rows_for(IMAGES)), torch.tensor(expected))


def test_ssm_takes_the_gradient_at_each_copy():
    seen = watch(MODEL, IMAGES, LABELS, "ssm:steps=1,copies=4")
    expected = sum(gradient(MODEL, copy, LABELS) for copy in seen.views[0].split(3)) / 4
    assert_same(seen.directions[0], expected)


def block_operation(before, after):
    rolls = [
        (f"roll {axis}", before.roll(shift, axis))
        for axis in (1, 2)
        for shift in range(1, before.shape[axis])
    ]
    flips = [(f"flip {axes}", before.flip(axes)) for axes in ([1], [2], [1, 2])]
    for name, expected in [("none", before), *flips, *rolls]:
        if torch.equal(after, expected):
            return name
    ratios = after / before
    if ratios.std() < 1e-9 and 0 < ratios.mean() < 1:
        return "scale"
    return "noise" if (after - before).abs().max() <= 16 / 255 else None


def test_sia_gives_each_of_nine_blocks_one_operation():
    images = batch(40, (15, 14))[0] + 0.01
    views, draws, names = SIA()(images, rows_for(images)), rows_for(images).draws, Counter()
    lots = [[draws.integers(side - used) for used in (1, 2)] for side in (15, 14)]
    for row, (image, view) in enumerate(zip(images, views, strict=True)):
        bands = []
        for side, (first, second) in zip((15, 14), lots, strict=True):
            places = list(range(1, side))
            cuts = sorted([places.pop(first[row]), places.pop(second[row])])
            bands.append([slice(*ends) for ends in pairwise([0, *cuts, side])])
        names.update(block_operation(image[:, y, x], view[:, y, x]) for y, x in product(*bands))
    del names["none"]
    assert None not in names
    assert len(names) == 7
    assert min(names.values()) > 15


def test_bsr_shuffles_rotated_strips():
    images, _ = batch(12, (21, 18))
    rows = rows_for(images)
    upright, views = rows_for(images).draws.uniform() < 0.5, BSR()(images, rows)
    assert 0 < upright.sum() < 12

    def cut_and_shuffle(image, axis, draws):
        shares = draws.uniform(3, low=1, high=2)[0].cumsum(0)
        cuts = (image.shape[axis] * shares / shares[-1]).round().long()[:-1]
        strips = image.tensor_split(cuts, axis)
        return [strips[index] for index in draws.uniform(3)[0].argsort()]

    for row, (image, view) in enumerate(zip(images, views, strict=True)):
        image, view = (image.mT, view.mT) if upright[row] else (image, view)
        draws = rows.draws.fork("strips")[row : row + 1]
        strips = cut_and_shuffle(image, 1, draws)
        places = torch.arange(image.shape[2])
        orders = [torch.cat(cut_and_shuffle(places, 0, draws)) for _ in strips]
        angles = draws.uniform(3, low=-24, high=24)[0].tolist()

        def assembled(strips, orders=orders, angles=angles):
            moves = zip(strips, angles, orders, strict=True)
            return torch.cat([rotated(s, angle)[:, :, order] for s, angle, order in moves], 1)

        # At a strip's edge, the blend is with its neighbour in the image and not with black.
        cover = assembled([torch.ones_like(strip) for strip in strips])
        clear = (cover > 1 - 1e-9) | (cover == 0)
        assert clear.double().mean() > 0.6
        assert_same(view[clear], assembled(strips)[clear], 1e-4)


def test_the_operators_of_ops():
    image, _ = batch(1, (21, 21))
    draws = rows_for(image).draws
    shift = int(draws[:].integers(21))
    expected = [
        *(image, image.flip(2), image.flip(3), image.roll(shift, 2), image.roll(shift, 3)),
        *(rotate(image, degrees) for degrees in (5, -5, 15, -15, 45, -45, 90, -90, 180)),
        *(image / divisor for divisor in range(2, 9)),
        *(diversified(image, tenths / 10, draws[:]) for tenths in range(11, 30, 2)),
    ]
    choices = torch.arange(-1, sum(map(len, OPERATORS.values())))
    found = operators.operate(image.expand(len(choices), -1, -1, -1), choices, draws[0 * choices])
    assert_same(found, torch.cat([image, *expected]), 1e-5)


def test_ops_is_the_image_and_noises_through_chains(monkeypatch):
    marks = {lambda x, mark, draws: x + mark.view(-1, 1, 1, 1): (10, 100)}
    monkeypatch.setattr(operators, "OPERATORS", marks)
    image = torch.zeros(1, 3, 30, 30).double()
    plain, *others = (OPS(chains=3)(image, rows_for(image, copy)) for copy in range(121))
    sums = torch.cat(others).mean((1, 2, 3), keepdim=True).round()
    noises = (torch.cat(others) - sums).view(40, 3, -1)
    assert torch.equal(plain, image)
    assert set((sums // 100 + sums % 100 // 10).flatten().tolist()) == {2, 3, 4}
    assert noises.std(1).max() < 1e-9
    radii = (noises.abs().amax((1, 2)) / EPS).round(decimals=1)
    assert set(radii.tolist()) == {0.5, 1, 1.5, 2, 2.5, 3}


def test_ops_takes_each_steps_noises_from_one_bank(monkeypatch):
    monkeypatch.setattr(operators, "OPERATORS", {lambda x, amounts, draws: x: (1,)})
    seen = watch(MODEL, IMAGES[:1], LABELS[:1], "ops:samples=4,chains=2,steps=40", chunk=5)
    noises = torch.stack([view[1::2] - view[0] for view in seen.views]).flatten(2).round(decimals=9)
    assert (noises[:, 0] != noises[:, 1]).any(1).all()
    radii = (noises.flatten(0, 1).unique(dim=0).abs().amax(1) / EPS).round(decimals=1)
    assert sorted(radii.tolist()) == sorted([0.5, 1, 1.5, 2, 2.5, 3] * 2)


def test_affine_equals_scipy():
    images, _ = batch(6, (15, 12))
    views = Affine(shrink=2, degrees=20, flip=True)(images, rows_for(images))
    draws, centre = rows_for(images).draws, np.array([7, 5.5])
    factors, shifts = draws.uniform(low=1, high=2).numpy(), draws.uniform(2, low=-1).numpy()
    angles, mirrors = draws.uniform(low=-20, high=20).numpy(), draws.signs().numpy()
    for row, view in enumerate(views):
        cos, sin = math.cos(math.radians(angles[row])), math.sin(math.radians(angles[row]))
        turn = np.diag([1, mirrors[row]]) @ [[cos, sin], [-sin, cos]]
        shift = (factors[row] - 1) * centre * shifts[row] - factors[row] * centre
        options = {"order": 1, "mode": "grid-constant", "cval": 0.5}
        expected = ndimage.affine_transform(
            images[row, 0], turn * factors[row], turn @ shift + centre, **options
        )
        assert_same(view[0], torch.tensor(expected), 1e-4)


def test_jitter():
    images = torch.ones(200, 3, 2, 2).double()
    noise = Jitter(noise=2, gain=0)(images, rows_for(images)) - 1
    gains = Jitter(noise=0, gain=0.3)(images, rows_for(images))
    assert stats.kstest(noise.flatten(), "uniform", (-2 * EPS, 4 * EPS)).pvalue > 0.001
    assert stats.kstest(gains[:, :, 0, 0].flatten(), "uniform", (0.7, 0.6)).pvalue > 0.001
    assert torch.equal(gains, gains[:, :, :1, :1].expand_as(gains))
    faded = Jitter(noise=0, fade=0.6)(images, rows_for(images))
    assert stats.kstest(faded[:, 0, 0, 0], "uniform", (0.7, 0.3)).pvalue > 0.001
    assert torch.equal(faded, faded[:, :1, :1, :1].expand_as(faded))


def test_damp_shows_a_share_of_the_perturbation():
    clean = torch.rand(2, 3, 4, 4, generator=torch.Generator().manual_seed(0)).double()
    assert_same(Damp(shown=0.25)(clean + 0.08, rows_for(clean)), clean + 0.02)


def test_patch_out_shows_130_whole_patches():
    clean = torch.zeros(2, 3, 28, 42)
    shown = PatchOut()(clean + 1, rows_for(clean))
    patches = shown.view(2, 3, 14, 2, 14, 3).mean((1, 3, 5))
    assert patches.unique().tolist() == [0, 1]
    assert patches.sum((1, 2)).tolist() == [130, 130]
    assert not torch.equal(*patches)
