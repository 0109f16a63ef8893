import numpy as np
import pytest

from defences.stand_ins import Scripted, draws_for, random_pixels
from spillover.defences.catalogue import parse_defence
from spillover.defences.jpeg import Jpeg
from spillover.defences.nips_r3 import NipsR3

HEIGHT, WIDTH = 100, 140


def views_of(pixels):
    target = Scripted()
    NipsR3().predict(target, pixels, draws_for(pixels))
    return dict(zip("ABCD", target.seen, strict=True))


def centred_coordinates(height, width):
    return np.moveaxis(np.indices((height, width)), 0, -1) - [(height - 1) / 2, (width - 1) / 2]


def fit_warp(view):
    """The matrix and shift that take a place in a view of the ramps to its source."""
    middle = np.s_[10:-10, 10:-10]
    places = centred_coordinates(*view.shape[:2])[middle].reshape(-1, 2)
    sources = (255 * view[..., :2] - 50 - [(HEIGHT - 1) / 2, (WIDTH - 1) / 2])[middle]
    fit = np.linalg.lstsq(np.c_[places, np.ones(len(places))], sources.reshape(-1, 2))[0]
    return fit[:2].T, fit[2]


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.fixture(scope="module")
def ramps():
    """Views of images whose red and green levels are the row and column, plus 50."""
    rows, columns = np.indices((HEIGHT, WIDTH), np.uint8) + 50
    return views_of(np.stack([np.dstack([rows, columns, np.full_like(rows, 100)])] * 24))


def test_view_a_is_sheared_shifted_magnified_and_rotated(ramps):
    angle = np.pi / 128
    shear = np.array([[1, -np.sin(angle)], [0, np.cos(angle)]])
    for matrix, shift in map(fit_warp, ramps["A"]):
        np.testing.assert_allclose(np.diag(matrix), 0.95, rtol=0.055)
        expected = shear @ (np.diag(np.diag(matrix)) @ rotation(-angle))
        np.testing.assert_allclose(matrix, expected, atol=0.005)
        np.testing.assert_allclose(shift, shear @ [0.02 * HEIGHT, 0.02 * WIDTH], rtol=0.07)


@pytest.mark.parametrize(
    ("view", "size", "low", "high"), [("B", (100, 140), 1.05, 1.1), ("D", (75, 105), 0.75, 0.8)]
)
def test_views_b_and_d_are_rotated_then_zoomed_about_the_centre(ramps, view, size, low, high):
    assert ramps[view].shape[1:3] == size
    angles = set()
    for matrix, shift in map(fit_warp, ramps[view]):
        zoom = 1 / np.linalg.norm(matrix, axis=0)
        degrees = round(np.degrees(np.arctan2(matrix[1, 0], matrix[0, 0])))
        assert np.all((low - 0.01 < zoom) & (zoom < high + 0.01))
        np.testing.assert_allclose(matrix * zoom, rotation(np.radians(degrees)), atol=0.005)
        np.testing.assert_allclose(shift, 0, atol=0.4)
        angles.add(degrees)
    assert angles == {-3, -2, 2, 3}


def test_only_view_b_is_noisy(ramps):
    blue = {view: 255 * ramps[view][:, 10:-10, 10:-10, 2] for view in "AB"}
    assert blue["A"].std() < 0.01
    # Interpolation averages a little of the noise away.
    assert 1.5 < blue["B"].std() < 2


def test_view_c_is_a_jpeg_at_quality_50():
    pixels = random_pixels(2, 16, 24)
    np.testing.assert_allclose(255 * views_of(pixels)["C"], Jpeg(50).apply(pixels), atol=1e-3)


@pytest.mark.parametrize(("margin", "winner"), [(0.99, 0), (1.01, 1)])
@pytest.mark.parametrize(("view", "weight"), [(1, 0.2), (2, 0.2), (3, 0.15)])
def test_the_target_scores_each_view_with_its_summed_weight(view, weight, margin, winner):
    logits = [[1, 0], [0, 0], [0, 0], [0, 0]]
    logits[view] = [0, margin * 0.7 / weight]
    pixels = random_pixels(1, 8, 8)
    assert NipsR3().predict(Scripted(*logits), pixels, draws_for(pixels)) == [winner]


@pytest.mark.parametrize(("margin", "winner"), [(0.99, 0), (1.01, 1)])
@pytest.mark.parametrize(
    ("name", "views", "weight"),
    [
        ("inception_resnet_v2.tf_ens_adv_in1k", "AC", 0.8),
        ("inception_v3.tf_adv_in1k", "BC", 0.3),
        ("vgg16.tv_in1k", "D", 0.1),
        ("resnet152.tv_in1k", "D", 0.05),
    ],
)
def test_the_ensemble_answers_in_place_of_the_target(name, views, weight, margin, winner):
    defence = parse_defence("nips-r3:ensemble=true")
    pixels = random_pixels(1, 16, 16)
    target = Scripted()
    helpers = {model: Scripted([1, 0]) for model in defence.models}
    helpers[name] = Scripted([0, margin * (1.25 - weight) / weight])

    assert defence.predict(target, pixels, draws_for(pixels), helpers) == [winner]
    assert target.seen == []
    np.testing.assert_array_equal(helpers[name].seen, [views_of(pixels)[view] for view in views])


def test_only_the_ensemble_needs_other_networks():
    assert NipsR3().models == ()
    assert len(NipsR3(ensemble=True).models) == 4
