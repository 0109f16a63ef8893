import pickle
import random

import numpy as np
import pytest
from safetensors.numpy import load, save

from spillover import InputError
from spillover.classical import pipelines
from spillover.classical.pipelines import PIPELINES
from spillover.support.specs import configure

each_pipeline = pytest.mark.parametrize("name", PIPELINES)
pytestmark = pytest.mark.filterwarnings("error")


def configured(name, **settings):
    return configure(PIPELINES[name], settings, name)


@each_pipeline
def test_a_stored_fit_reads_held_out_digits(digits, name):
    pixels, labels = digits
    pipeline = PIPELINES[name]
    fitted = pipeline.fit(iter(np.array_split(pixels[:1300], 7)), labels[:1300])
    assert all(array.flags.c_contiguous for array in fitted.values())
    stored = load(save(fitted))
    predicted = pipeline.predict(stored, pixels[1300:])
    assert predicted.dtype == np.int64
    assert np.mean(predicted == labels[1300:]) > (0.65 if name == "hog-tree" else 0.85)
    in_pieces = [pipeline.predict(stored, piece) for piece in np.split(pixels[1300:], [0, 1, 34])]
    np.testing.assert_array_equal(np.concatenate(in_pieces), predicted)


@each_pipeline
def test_two_classes_keep_their_labels(digits, name):
    pixels, labels = (array[np.isin(digits[1], [4, 7])] for array in digits)
    fitted = PIPELINES[name].fit([pixels[:60]], labels[:60])
    assert np.mean(PIPELINES[name].predict(fitted, pixels[60:]) == labels[60:]) > 0.85


@each_pipeline
def test_fits_repeat_and_leave_global_random_state_alone(digits, name):
    pixels, labels = (array[:150] for array in digits)
    before = pickle.dumps((np.random.get_state(), random.getstate()))
    first = PIPELINES[name].fit([pixels], labels)
    second = PIPELINES[name].fit(np.split(pixels, 3), labels)
    assert save(first) == save(second)
    assert pickle.dumps((np.random.get_state(), random.getstate())) == before


def floats(*rows):
    return np.array(rows, np.float32)


IDENTITY, ZEROS = floats([1, 0], [0, 1]), floats(0, 0)
# Each gives the second class to the features (0, 1), and the first to (1, 0).
STORED_BY_THE_FIRST_RELEASE = {
    "hog-knn": {
        "mean": ZEROS,
        "rows": np.tile(IDENTITY, (2, 1)),
        "offsets": floats(0.5, 0.5, 0.5, 0.5),
        "targets": np.array([0, 1, 0, 1]),
    },
    "hog-tree": {
        "left": np.array([1, -1, -1]),
        "right": np.array([2, -1, -1]),
        "feature": np.array([1, -2, -2]),
        "threshold": np.array([0.5, -2, -2]),
        "targets": np.array([0, 0, 1]),
    },
    "hog-linear-svm": {"weights": floats([-1], [1]), "biases": floats(0)},
    "hog-rbf-svm": {
        "axes": IDENTITY,
        "origin": ZEROS,
        "support": floats([2, 0], [0, 2], [-1, -1], [-1, -1]),
        "class_starts": np.array([0, 1, 2]),
        "weights": floats([0, 1], [1, 0]),
        "biases": floats([0, 0], [0, 0]),
    },
    "hog-mlp": {f"weights.{layer}": IDENTITY for layer in range(4)}
    | {f"biases.{layer}": ZEROS for layer in range(4)},
}


@each_pipeline
def test_the_stored_format_still_opens(name):
    shared = {"classes": np.array([5, 9]), "feature_count": np.array([2])}
    y, x = np.mgrid[:8, :8]
    ramps = np.repeat(np.stack([x, y])[..., None], 3, axis=-1).astype(np.uint8)
    pipeline = configured(name, orientations="2", block="1")
    assert pipeline.predict(shared | STORED_BY_THE_FIRST_RELEASE[name], ramps).tolist() == [5, 9]


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("hog-knn", "k", "5"),
        ("hog-knn", "block_norm", "L1"),
        ("hog-tree", "depth", "3"),
        ("hog-tree", "seed", "1"),
        ("hog-linear-svm", "pca", "0.5"),
        ("hog-linear-svm", "alpha", "0.01"),
        ("hog-linear-svm", "max_iterations", "1"),
        ("hog-linear-svm", "seed", "1"),
        ("hog-rbf-svm", "pca", "1"),
        ("hog-rbf-svm", "c", "10"),
        ("hog-rbf-svm", "max_iterations", "2"),
        ("hog-mlp", "epochs", "1"),
        ("hog-mlp", "batch", "32"),
        ("hog-mlp", "rate", "0.01"),
        ("hog-mlp", "optimiser", "sgd"),
        ("hog-mlp", "seed", "1"),
    ],
)
def test_each_setting_changes_the_cache_key_and_the_model(digits, name, setting, value):
    pixels, labels = digits
    default, changed = PIPELINES[name], configured(name, **{setting: value})
    assert repr(changed) != repr(default)
    first, second = (
        pipeline.predict(pipeline.fit([pixels[:60]], labels[:60]), pixels[60:400])
        for pipeline in (default, changed)
    )
    assert (first != second).any()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hog-knn", {"c": "1"}),
        ("hog-knn", {"cell": "0"}),
        ("hog-tree", {"block_norm": "L3"}),
        ("hog-rbf-svm", {"pca": "90"}),
        ("hog-rbf-svm", {"max_iterations": "0"}),
        ("hog-mlp", {"seed": "-1"}),
    ],
)
def test_bad_settings(name, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        configured(name, **settings)


def test_check_names_the_fix():
    pipeline = PIPELINES["hog-knn"]
    pipeline.check((24, 299))
    with pytest.raises(InputError, match="--size 24"):
        pipeline.check((16, 64))
    with pytest.raises(InputError, match="Lower --size"):
        pipeline.check((512, 512))


def test_bad_training_data(digits, monkeypatch):
    pixels, labels = (array[:20] for array in digits)
    knn = PIPELINES["hog-knn"]
    with pytest.raises(InputError, match="one class"):
        knn.fit([pixels], 0 * labels)
    with pytest.raises(InputError, match="20 training images and 19 labels"):
        knn.fit([pixels], labels[1:])
    with pytest.raises(InputError, match="k=3"):
        knn.fit([pixels[:2]], labels[:2])
    with pytest.raises(InputError, match="blank"):
        PIPELINES["hog-rbf-svm"].fit([0 * pixels], labels)
    with pytest.raises(InputError, match="training size"):
        knn.predict(knn.fit([pixels], labels), pixels[:, :24])
    monkeypatch.setattr(pipelines, "_MOST_FEATURE_BYTES", 1000)
    with pytest.raises(InputError, match="GiB"):
        knn.fit([pixels], labels)


@each_pipeline
@pytest.mark.parametrize(
    ("setting", "most"), [("orientations", 360), ("cell", 4096), ("block", 256)]
)
def test_hog_settings_have_limits(name, setting, most):
    assert getattr(configured(name, **{setting: most}), setting) == most
    with pytest.raises(InputError, match=f"{setting} should be at most {most:,}"):
        configured(name, **{setting: most + 1})
