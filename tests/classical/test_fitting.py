"""What a study adds to a plain fit: the search, noisy and adversarial copies, and shared work."""

import gc
import weakref

import numpy as np
import pytest
from safetensors.numpy import save
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import spillover as sp
from spillover.classical import pipelines, search
from spillover.classical.examples import Examples
from spillover.data.imageset import ImageSet
from spillover.data.scanned import ScannedImages
from spillover.sources.catalogue import parse_source
from spillover.sources.kinds import hog_fitting
from spillover.sources.kinds.folder import FolderSource
from spillover.sources.matched import Untrained
from spillover.study.units import fit as fitting
from spillover.support.progress import unwatched

COUNT = 200


@pytest.fixture
def train(digits):
    pixels = gaussian_filter(digits[0][:COUNT], (0, 2, 2, 0))
    return ScannedImages.of(ImageSet.from_arrays(pixels, digits[1][:COUNT]))


def fit(spec, train):
    unit = fitting.FitUnit(spec, Untrained(parse_source(spec), ""), train, "cpu", "auto")
    unit.run(None, unwatched)
    return unit.folder


def as_box(folder):
    return FolderSource(folder).load().box_for(None)


def watch(monkeypatch, owner, method):
    """The list of the first argument of each later call."""
    seen, original = [], getattr(owner, method)

    def watched(self, first, *others):
        seen.append(first)
        return original(self, first, *others)

    monkeypatch.setattr(owner, method, watched)
    return seen


@pytest.mark.parametrize(
    ("name", "theirs", "setting", "papers_grid"),
    [
        ("hog-knn", KNeighborsClassifier(), "n_neighbors", [3, 5, 9, 15]),
        ("hog-tree", DecisionTreeClassifier(random_state=0), "max_depth", [3, 5, 10, 15]),
        (
            "hog-linear-svm",
            make_pipeline(PCA(), SGDClassifier(random_state=0)),
            "pca__n_components",
            [0.7, 0.8, 0.9, 0.95],
        ),
        ("hog-rbf-svm", make_pipeline(PCA(0.9), SVC()), "svc__C", [0.1, 1, 10]),
    ],
)
def test_the_search_is_scikit_learns(train, name, theirs, setting, papers_grid):
    pixels, labels = train.set.read(), train.set.labels
    features = sp.HOG(block=1, cell=16).transform(pixels)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    expected = GridSearchCV(theirs, {setting: papers_grid}, cv=folds).fit(features, labels)

    folder = fit(f"{name}:block=1,cell=16,search=5000", train)
    card = folder.card()
    assert [value for row in card.search for value in row["settings"].values()] == papers_grid
    for ours, column in (("accuracy", "mean_test_score"), ("spread", "std_test_score")):
        found = [row[ours] for row in card.search]
        np.testing.assert_allclose(found, expected.cv_results_[column], atol=0.011)
    assert card.search[expected.best_index_]["settings"].items() <= card.settings.items()
    assert f"cross-validation on {COUNT} images" in card.training
    assert np.mean(as_box(folder).predict(pixels) == expected.predict(features)) >= 0.99


def test_the_search_takes_a_stratified_sample_and_the_fit_takes_all(monkeypatch):
    labels = np.repeat([0, 1], [150, 50])
    pixels = np.random.default_rng(0).integers(0, 256, (200, 24, 24, 3), np.uint8)
    fitted = watch(monkeypatch, pipelines.NearestNeighbours, "fit_examples")
    fit("hog-knn:search=100", ScannedImages.of(ImageSet.from_arrays(pixels, labels)))
    counts = [np.bincount(examples.labels).tolist() for examples in fitted]
    assert counts == [[60, 20]] * (search.FOLDS * 4) + [[150, 50]]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("hog-knn:search=30", "5 of each class"),
        ("hog-knn:search=100,k=7", "only one of the two"),
        ("hog-knn:search=100,k=3", "only one of the two"),
        ("hog-rbf-svm:search=100,c=1", "only one of the two"),
        ("hog-mlp:search=100", "Unknown setting"),
        ("hog-knn:noise=8", "8/255"),
        ("hog-knn:adversarial=0.001", "less than one 8-bit level"),
    ],
)
def test_refusals(train, spec, message):
    with pytest.raises(sp.InputError, match=message):
        fit(spec, train)


def test_copies_count_toward_the_memory_limit(train, monkeypatch):
    monkeypatch.setattr(pipelines, "_MOST_FEATURE_BYTES", COUNT * 216 * 4)
    fit("hog-knn", train)
    with pytest.raises(sp.InputError, match=f"{2 * COUNT} training images"):
        fit("hog-knn:noise=8/255", train)


def test_noisy_copies_are_seeded_signs_in_any_batching(train, monkeypatch):
    seen = watch(monkeypatch, sp.HOG, "transform")
    folder = fit("hog-knn:noise=8/255", train)
    clean, noisy = seen
    unclipped = (clean >= 8) & (clean <= 247)
    change = (noisy.astype(int) - clean)[unclipped]
    assert set(change) == {-8, 8}
    assert abs(change.mean()) < 0.1
    assert folder.arrays()["targets"].tolist() == 2 * train.set.labels.tolist()
    assert "noise of 8/255" in folder.card().training

    monkeypatch.setattr(hog_fitting, "_PIXELS_AT_ONCE", 32 * 32 * 7)
    for seed, same in ((0, True), (1, False)):
        seen.clear()
        fit(f"hog-tree:noise=8/255,seed={seed}", train)
        assert np.array_equal(np.concatenate(seen), noisy) == same


@pytest.mark.parametrize("name", ["hog-rbf-svm", "hog-tree"])
def test_adversarial_copies_fool_the_first_fit_and_not_the_second(train, monkeypatch, name):
    seen = watch(monkeypatch, sp.HOG, "transform")
    first, second = as_box(fit(name, train)), as_box(fit(f"{name}:adversarial=12/255", train))
    clean, attacked = seen
    assert np.abs(attacked.astype(int) - clean).max() == 12
    before, after = (np.mean(m.predict(attacked) == train.set.labels) for m in (first, second))
    assert before < 0.5 < after


def test_one_configuration_shares_features_and_pca_until_the_study_ends(digits, monkeypatch):
    pixels, labels = (array[:COUNT] for array in digits)
    train = ScannedImages.of(ImageSet.from_arrays(pixels, labels))
    alone = {name: each.fit([pixels], labels) for name, each in pipelines.PIPELINES.items()}
    described, analysed = watch(monkeypatch, sp.HOG, "transform"), watch(monkeypatch, PCA, "fit")
    for name, expected in alone.items():
        assert save(fit(name, train).arrays()) == save(expected)
    assert (len(described), len(analysed)) == (1, 1)

    old = weakref.ref(analysed.pop())
    fit("hog-linear-svm:block=1", train)
    assert old() is None
    new = weakref.ref(analysed.pop())
    del train
    gc.collect()
    assert new() is None


@pytest.mark.parametrize("share", [0.3, 0.8, 0.95])
@pytest.mark.parametrize("count", [20, COUNT])
def test_principal_axes_are_scikit_learns(digits, share, count):
    features = sp.HOG(block=1).transform(digits[0][:count])
    found = Examples(features, digits[1][:count]).principal_axes(share)
    expected = PCA(share).fit_transform(features.astype(np.float64))
    np.testing.assert_allclose(features @ found["axes"] - found["origin"], expected, atol=5e-3)
