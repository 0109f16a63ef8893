import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from skimage.color import rgb2gray
from skimage.feature import hog

import spillover as sp
from spillover.classical.differentiable import DifferentiableHOG
from spillover.classical.kernel import BLOCK_NORMS
from spillover.classical.pipelines import PIPELINES
from spillover.data.loading import load_images

WITH_TWINS = [name for name, pipeline in PIPELINES.items() if pipeline.has_gradients]


def as_floats(pixels):
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def accuracy(pipeline, fitted, pixels, labels):
    return np.mean(pipeline.predict(fitted, pixels) == labels)


def under_noise_and_attack(pipeline, fitted, pixels, labels, levels):
    signs = np.random.default_rng(0).choice([-levels, levels], pixels.shape)
    noisy = np.clip(pixels + signs, 0, 255).astype(np.uint8)
    twin = pipeline.differentiable(fitted, pixels.shape[1:3])
    crafted = sp.craft(twin, np.moveaxis(pixels, 3, 1), labels, "pgd", eps=levels / 255)
    return [accuracy(pipeline, fitted, x, labels) for x in (noisy, np.moveaxis(crafted, 1, 3))]


@pytest.fixture(scope="module")
def soft_digits(digits):
    """Blurred, so that their gradients point every way, as a photo's do."""
    return gaussian_filter(digits[0][:700], (0, 2, 2, 0)), digits[1][:700]


@pytest.fixture(scope="module", params=WITH_TWINS)
def model(request, soft_digits):
    pipeline = PIPELINES[request.param]
    return pipeline, pipeline.fit([soft_digits[0][:400]], soft_digits[1][:400])


@pytest.mark.parametrize("norm", BLOCK_NORMS)
@pytest.mark.parametrize(("bins", "cell", "block"), [(6, 8, 3), (9, 5, 2), (1, 3, 1)])
def test_the_values_are_scikit_images(norm, bins, cell, block):
    images = np.random.default_rng(0).random((3, 29, 43, 3))
    expected = [hog(rgb2gray(x), bins, (cell, cell), (block, block), norm) for x in images]
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2).requires_grad_()
    found = DifferentiableHOG(sp.HOG(bins, cell, block, norm))(inputs)
    np.testing.assert_allclose(found.detach(), expected, atol=1e-6)


def test_the_gradient_is_that_of_linearly_shared_votes():
    bins, generator = 5, torch.Generator().manual_seed(0)
    image = torch.rand(1, 1, 8, 8, dtype=torch.float64, generator=generator).requires_grad_()
    mixture = torch.randn(bins, dtype=torch.float64, generator=generator)
    features = DifferentiableHOG(sp.HOG(bins, 8, 1, "L2"))(image)[0]

    grey = image[0, 0]
    dy, dx = F.pad(grey[2:] - grey[:-2], (0, 0, 1, 1)), F.pad(grey[:, 2:] - grey[:, :-2], (1, 1))
    sloped = (dy != 0) | (dx != 0)
    magnitude = torch.hypot(dy[sloped], dx[sloped])
    place = torch.atan2(dy[sloped], dx[sloped]) % math.pi / math.pi * bins
    distance = (place - torch.arange(bins)[:, None] - 0.5).abs()
    shares = (1 - torch.minimum(distance, bins - distance)).clamp_min(0)
    soft = (shares * magnitude).sum(1) / 64
    hard = ((place.floor() == torch.arange(bins)[:, None]) * magnitude).sum(1) / 64
    histogram = hard.detach() + soft - soft.detach()
    plain = histogram / (histogram.square().sum() + (1 / 255) ** 2).sqrt()
    found, expected = (torch.autograd.grad(f @ mixture, image)[0] for f in (features, plain))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("norm", BLOCK_NORMS)
def test_a_blank_image_has_a_finite_gradient(norm):
    image = torch.full((1, 3, 16, 16), 0.5, requires_grad=True)
    features = DifferentiableHOG(sp.HOG(6, 4, 2, norm))(image)
    (features * torch.arange(features.shape[1]).cos()).sum().backward()
    assert not features.any()
    assert image.grad.isfinite().all()
    assert image.grad.any()


def test_a_twin_predicts_as_its_pipeline(model, soft_digits):
    pipeline, fitted = model
    # Noise brings close calls and tied votes.
    noise = np.random.default_rng(0).integers(0, 15, soft_digits[0][400:].shape, np.uint8)
    pixels = soft_digits[0][400:] + noise
    logits = pipeline.differentiable(fitted, (32, 32))(as_floats(pixels))
    assert accuracy(pipeline, fitted, pixels, logits.argmax(1).numpy()) >= 0.99


def test_an_attack_on_the_twin_beats_noise_on_the_pipeline(model, soft_digits):
    held_out = (array[400:600] for array in soft_digits)
    noise, attack = under_noise_and_attack(*model, *held_out, levels=6)
    assert noise > 0.5
    assert attack < noise / 2


def test_copies_casts_and_threads(model, soft_digits):
    twin = model[0].differentiable(model[1], (32, 32))
    images = as_floats(soft_digits[0][400:420])
    expected = twin(images)

    def behaviour(module):
        inputs = images.clone().requires_grad_()
        logits = module(inputs)
        return logits, *torch.autograd.grad(logits[:, 0].sum(), inputs)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(behaviour, [copy.deepcopy(twin), pickle.loads(pickle.dumps(twin))])
    torch.testing.assert_close(first, second)
    torch.testing.assert_close(first[0], expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(twin(images), expected)
    assert twin(F.interpolate(images, 48)).shape == expected.shape
    assert twin.double()(images.double()).dtype == torch.float64
    assert twin.bfloat16()(images.bfloat16()).shape == expected.shape


@pytest.mark.parametrize("name", WITH_TWINS)
def test_two_classes_keep_their_columns(soft_digits, name):
    pixels, labels = (array[np.isin(soft_digits[1], [4, 7])] for array in soft_digits)
    pipeline = PIPELINES[name]
    fitted = pipeline.fit([pixels[:60]], labels[:60])
    assert pipeline.differentiable(fitted, (32, 32))(as_floats(pixels)).shape[1] == 8
    logits = pipeline.differentiable(fitted, (32, 32), class_count=10)(as_floats(pixels))
    assert logits.shape[1] == 10
    assert accuracy(pipeline, fitted, pixels, logits.argmax(1).numpy()) >= 0.98


def test_refusals(digits):
    pixels, labels = (array[:30] for array in digits)
    tree, knn = PIPELINES["hog-tree"], PIPELINES["hog-knn"]
    with pytest.raises(sp.InputError, match="no gradients"):
        tree.differentiable(tree.fit([pixels], labels), (32, 32))
    with pytest.raises(sp.InputError, match="training size"):
        knn.differentiable(knn.fit([pixels], labels), (64, 64))


@pytest.mark.parametrize("name", ["hog-linear-svm", "hog-rbf-svm"])
def test_on_cifar_the_attack_leaves_under_half_of_what_noise_leaves(real_data, name):
    train, test = (
        load_images(real_data / "cifar10", split=split).head(count).resized(64)
        for split, count in (("train", 1500), ("test", 60))
    )
    pipeline = replace(PIPELINES[name], block=2)
    fitted = pipeline.fit([train.read()], train.labels)
    noise, attack = under_noise_and_attack(pipeline, fitted, test.read(), test.labels, levels=4)
    assert attack < noise / 2
