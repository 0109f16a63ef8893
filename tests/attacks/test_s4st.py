"""S4ST's parts, against torchvision's operations on one image and one block at a time."""

import pytest
import torch
import torch.nn.functional as F
import torchvision.transforms.functional as TF

from attacks.tiny import assert_same, batch, cnn, derivative, first_gradient, rows_for
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.views import windows
from spillover.attacks.views.colour import Recolour


def test_recolouring_and_its_gradient_are_torchvisions():
    images = torch.rand(40, 3, 6, 7, generator=torch.Generator().manual_seed(0)).double()
    draws = rows_for(images).draws
    kinds, amounts = draws.integers(5).tolist(), draws.uniform().tolist()
    operations = [
        lambda x, amount: TF.hflip(x) if amount < 0.5 else TF.vflip(x),
        lambda x, amount: TF.adjust_contrast(x, 2 * amount),
        lambda x, amount: TF.adjust_brightness(x, 2 * amount),
        lambda x, amount: TF.adjust_saturation(x, 2 * amount),
        lambda x, amount: TF.adjust_hue(x, amount - 0.5),
    ]

    def theirs(x):
        return torch.stack([operations[kinds[i]](x[i], amounts[i]) for i in range(len(x))])

    def ours(x):
        return Recolour()(x, rows_for(images))

    assert set(kinds) == set(range(5))
    # torchvision shifts a hue in float32.
    assert_same(ours(images), theirs(images), 1e-5)
    assert_same(*(derivative(lambda x, f=f: f(x).sin(), images) for f in (ours, theirs)), 1e-4)


def test_grey_pixels_have_a_finite_gradient():
    images = batch(20)[0][:, :1].expand(-1, 3, -1, -1)
    assert derivative(lambda x: Recolour()(x, rows_for(images)), images).abs().max() < 10


@pytest.mark.parametrize("size", [(190, 200), (24, 31)])
def test_blocks_are_resized_alone(monkeypatch, size):
    images, spans, resizing = batch(6, size)[0], [], windows._resizing

    def noted(source, place, *others):
        spans.append(torch.stack([*source, *place], 2).tolist())
        return resizing(source, place, *others)

    monkeypatch.setattr(windows, "_resizing", noted)
    found, expected = windows.BlockScale()(images, rows_for(images)), torch.zeros_like(images)
    for image, result, downs, acrosses in zip(images, expected, *spans, strict=True):
        for (y, h, top, height), (x, w, left, width) in zip(downs, acrosses, strict=True):
            assert size[0] < 100 or 1 / 1.8 < h / height < 1.8
            window = image[None, :, y : y + h, x : x + w]
            resized = F.interpolate(window, (height, width), mode="bilinear", antialias=True)
            result[:, top : top + height, left : left + width] = resized[0]
    assert_same(found, expected)


@pytest.mark.parametrize("size", [(40, 31), (2, 3), (1, 1)])
def test_unscaled_blocks_are_the_image(size):
    images = batch(6, size)[0]
    assert_same(windows.BlockScale(p=0)(images, rows_for(images)), images)


def test_blocks_come_in_both_layouts_and_are_30_pixels_or_more():
    images = torch.zeros(1).expand(200, 3, 224, 224)
    draws = rows_for(images).draws
    down, across = windows._blocks(images, draws)
    assert min(down.length.min(), across.length.min()) == 30
    pairs = zip(down.start.tolist(), across.start.tolist(), strict=True)
    assert {(len(set(ys)), len(set(xs))) for ys, xs in pairs} == {(2, 3), (3, 2)}


def test_the_loss_divides_by_a_detached_gap():
    model, (images, labels) = cnn(), batch()

    def loss(x):
        top = (logits := model(x)).detach().sort(descending=True).values
        return -F.cross_entropy(logits / (top[:, :1] - top[:, 1:2]), labels, reduction="sum")

    found = first_gradient(model, images, labels, "fgsm+gap-ce", targeted=True)
    assert_same(found, derivative(loss, images))


def test_the_published_settings():
    spelled = "recolour+block-scale+gap-ce+tim:p=0.9,r=1.7,kernel=5,steps=900,relative_step=1/8"
    assert parse_attack("s4st") == parse_attack(spelled)
