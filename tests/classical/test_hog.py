import io
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data, img_as_float
from skimage.color import rgb2gray
from skimage.feature import hog
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from spillover import HOG, InputError
from spillover.classical.neighbours import NearestNeighbours
from spillover.support.process.threads import thread_count

NORMS = ["L1", "L1-sqrt", "L2", "L2-Hys"]
ORIENTATIONS = [*range(1, 13), 14, 18, 28, 36]
# Cell, orientations and block, with the dimensions in the paper's Table II.
PAPER = [
    (8, 6, 1, 384),
    (6, 6, 1, 600),
    (10, 6, 1, 216),
    (8, 6, 2, 1176),
    (8, 6, 3, 1944),
    (8, 9, 1, 576),
    (8, 3, 1, 192),
]


def assert_matches_scikit_image(images, orientations=6, cell=8, block=3, norm="L2-Hys"):
    greys = [rgb2gray(image) if image.ndim == 3 else img_as_float(image) for image in images]
    expected = [hog(grey, orientations, (cell, cell), (block, block), norm) for grey in greys]
    features = HOG(orientations, cell, block, norm).transform(images)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, expected, rtol=0, atol=1e-5)


def as_rgb(grey):
    return np.repeat(grey[..., None], 3, axis=-1)


def with_sign_noise(images, levels):
    signs = np.random.default_rng(levels).choice([-1, 1], images.shape)
    return np.clip(images + levels * signs, 0, 255).astype(np.uint8)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture(scope="module")
def photos():
    whole = [data.astronaut(), data.coffee(), data.chelsea(), as_rgb(data.camera())]
    return np.stack([photo[:256:4, :256:4] for photo in whole])


@pytest.fixture(scope="module")
def on_edges():
    """Images whose gradients are zero, or lie along an axis or a diagonal."""
    y, x = np.mgrid[:32, :32]
    greys = [0 * x, 0 * x + 255, 0 * x + 77, 8 * x, 255 - 8 * y, 255 * (x > y), 255 * (x + y > 31)]
    greys += [4 * (x + y), 128 + 3 * (x - y), 255 - x - y, 255 * ((x // 4 + y // 4) % 2)]
    coloured = [np.dstack([x + y, 2 * (x + y), 255 - x - y]), np.dstack([x, 31 - y, x + y])]
    # Two colours of one luminance: only rounding tells their greys apart.
    twins = np.array([[100, 100, 100], [163, 83, 83]])
    mottled = twins[noise(32, 32) % 2]
    coloured += [mottled, mottled + x[..., None], 255 * (noise(32, 32, 3) % 2)]
    return np.stack([*map(as_rgb, greys), *coloured]).astype(np.uint8)


@pytest.mark.parametrize(("cell", "orientations", "block", "dimensions"), PAPER)
def test_the_papers_configurations(photos, cell, orientations, block, dimensions):
    assert HOG(orientations, cell, block).feature_count((64, 64)) == dimensions
    assert_matches_scikit_image(photos, orientations, cell, block)


@pytest.mark.parametrize("orientations", ORIENTATIONS)
def test_gradients_on_bin_edges(photos, on_edges, orientations):
    for images in on_edges, photos, with_sign_noise(on_edges, 4), with_sign_noise(photos, 8):
        assert_matches_scikit_image(images, orientations, block=1)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("colour", [True, False])
def test_every_norm_and_kind_of_image(on_edges, norm, kind, colour):
    images = on_edges if colour else on_edges[..., 1]
    images = images if kind == "uint8" else (images / 255).astype(kind)
    assert_matches_scikit_image(images, orientations=8, block=2, norm=norm)


@given(
    orientations=st.integers(1, 40),
    cell=st.integers(1, 9),
    block=st.integers(1, 3),
    spare=st.tuples(st.integers(0, 20), st.integers(0, 20)),
    norm=st.sampled_from(NORMS),
    levels=st.sampled_from([2, 5, 256]),
)
def test_any_size_and_settings(orientations, cell, block, spare, norm, levels):
    shape = (2, cell * block + spare[0], cell * block + spare[1], 3)
    images = np.random.default_rng(0).integers(0, levels, shape, np.uint8)
    assert_matches_scikit_image(images, orientations, cell, block, norm)


@pytest.mark.parametrize("cell", [16, 140])
def test_a_large_image(cell):
    assert_matches_scikit_image(data.coffee()[None], orientations=12, cell=cell, block=2)


@pytest.mark.parametrize("orientations", [4, 6, 9])
def test_cifar(real_data, orientations):
    rows = pq.read_table(real_data / "cifar10/test-00000-of-00001.parquet")["img"][:60].to_pylist()
    opened = (Image.open(io.BytesIO(row["bytes"])) for row in rows)
    images = np.stack([image.resize((64, 64), Image.Resampling.BILINEAR) for image in opened])
    assert_matches_scikit_image(np.concatenate([images, with_sign_noise(images, 4)]), orientations)


def test_features_do_not_depend_on_batch_or_layout():
    images = noise(600, 64, 64, 3)
    features = HOG().transform(images)
    np.testing.assert_array_equal(features, [HOG().transform([image])[0] for image in images])
    np.testing.assert_array_equal(features, HOG().transform(np.asfortranarray(images)))
    np.testing.assert_array_equal(HOG().transform(images[..., :1]), HOG().transform(images[..., 0]))
    assert HOG().transform(images[:0]).shape == (0, 1944)
    assert images.flags.writeable


def test_it_is_a_scikit_learn_transformer():
    digits = load_digits()
    images, labels = digits.images[:300] / 16, digits.target[:300]
    pipeline = make_pipeline(HOG(block=1), NearestNeighbours())
    search = GridSearchCV(pipeline, {"hog__cell": np.array([2, 8])}, cv=2).fit(images, labels)
    assert search.best_params_ == {"hog__cell": 2}
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(copy.predict(images), search.predict(images))
    assert make_pipeline(clone(HOG(cell=4, block=2))).transform(images).shape == (300, 24)


@pytest.mark.parametrize(
    ("images", "advice"),
    [
        (noise(2, 3, 32, 32), "channels-first"),
        (noise(32, 32, 3), r"image\[None\]"),
        (noise(2, 1024), "reshape"),
        (noise(2, 32, 32, 4), "RGB or grey"),
        ([noise(32, 32, 3), noise(40, 32, 3)], "one size"),
        (noise(2, 32, 32, 3) / 64 - 2, "normalised"),
        (noise(2, 32, 32, 3).astype(float), "divide"),
        (np.full((2, 32, 32), np.nan), "finite"),
        (noise(2, 32, 32, 3).astype(int), "uint8"),
        (noise(2, 32, 23, 3), "24 pixels a side"),
    ],
)
def test_bad_images(images, advice):
    with pytest.raises(InputError, match=advice):
        HOG().transform(images)


@pytest.mark.parametrize(
    "settings",
    [{"cell": 0}, {"cell": (8, 8)}, {"block": 1.5}, {"orientations": 361}, {"block_norm": "l2"}],
)
def test_bad_settings(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        HOG(**settings).fit(noise(1, 32, 32, 3))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_runs_in_threads_and_forked_processes():
    images = noise(600, 64, 64, 3)
    expected = HOG().transform(images)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(HOG().transform, [images] * 4))
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as processes:
            results.append(processes.apply_async(HOG().transform, [images]).get(timeout=60))
    for features in results:
        np.testing.assert_array_equal(features, expected)


def test_it_needs_no_torch_and_follows_a_blas_without_fused_products():
    script = """
import sys, numpy as np, spillover
from skimage import color, data, feature
image = np.dstack([data.camera()[:128, :128]] * 3)
expected = feature.hog(color.rgb2gray(image), 4)
assert abs(spillover.HOG(4).transform([image])[0] - expected).max() < 1e-5
assert "torch" not in sys.modules
"""
    environment = os.environ | {"OPENBLAS_CORETYPE": "Sandybridge"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_thread_limits_are_honoured(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert thread_count() == 1


def test_a_pipeline_survives_skops(digits):
    skops = pytest.importorskip("skops.io")
    pixels, labels = (array[:100] for array in digits)
    fitted = make_pipeline(HOG(9, 4, 2, "L1"), LinearSVC()).fit(pixels[:60], labels[:60])
    saved = skops.dumps(fitted)
    assert skops.get_untrusted_types(data=saved) == ["spillover.classical.hog.HOG"]
    loaded = skops.loads(saved, trusted=[HOG])
    assert loaded[0].get_params() == fitted[0].get_params()
    np.testing.assert_array_equal(*(each.decision_function(pixels) for each in (loaded, fitted)))
