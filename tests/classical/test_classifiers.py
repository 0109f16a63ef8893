import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from spillover.classical import svm
from spillover.classical.neighbours import NearestNeighbours
from spillover.classical.perceptron import Perceptron
from spillover.classical.svm import KernelSVM, LinearSVM
from spillover.classical.tree import Tree

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CLASSIFIERS = [NearestNeighbours(), Tree(), LinearSVM(), KernelSVM(), Perceptron(5, rate=0.01)]
PAIRS = [
    (NearestNeighbours(), KNeighborsClassifier(3)),
    (NearestNeighbours(k=4), KNeighborsClassifier(4)),
    (Tree(), DecisionTreeClassifier(max_depth=10, random_state=0)),
    (LinearSVM(), make_pipeline(PCA(0.9), SGDClassifier(random_state=0))),
    (KernelSVM(), make_pipeline(PCA(0.9), SVC())),
    (KernelSVM(pca=1, c=10), SVC(C=10)),
    (KernelSVM(max_iterations=20), make_pipeline(PCA(0.9), SVC(max_iter=20))),
    (
        Perceptron(epochs=5),
        MLPClassifier((256, 64, 16), batch_size=64, max_iter=5, random_state=0),
    ),
    (
        Perceptron(epochs=5, rate=0.5, optimiser="sgd"),
        MLPClassifier(
            (256, 64, 16),
            solver="sgd",
            momentum=0,
            learning_rate_init=0.5,
            batch_size=64,
            max_iter=5,
            random_state=0,
        ),
    ),
]


def problem(classes, seed=0):
    """Training rows, their labels and test rows, hard enough that votes often tie."""
    features, labels = make_classification(
        1500, 30, n_informative=12, n_classes=classes, flip_y=0.2, random_state=seed
    )
    features = (features / 10).astype(np.float32)
    return features[:500], 3 * labels[:500] + 1, features[500:]


def agreement(ours, theirs, features, labels, test):
    expected = theirs.fit(features, labels).predict(test)
    return np.mean(ours.fit(features, labels).predict(test) == expected)


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=[repr(ours) for ours, _ in PAIRS])
def test_predictions_agree_with_scikit_learns(ours, theirs, classes):
    assert agreement(ours, theirs, *problem(classes)) >= 0.99


@given(k=st.integers(1, 15), classes=st.integers(2, 8), seed=st.integers(0, 100))
def test_neighbours_break_tied_votes_as_scikit_learn_does(k, classes, seed):
    ours, theirs = NearestNeighbours(k), KNeighborsClassifier(k)
    assert agreement(ours, theirs, *problem(classes, seed)) >= 0.998


def test_the_kernel_svm_breaks_tied_votes_as_scikit_learn_does():
    features, labels, test = problem(7)
    theirs = SVC().fit(features, labels)
    votes = np.sort(theirs.decision_function(test).round(), axis=1)
    tied = test[votes[:, -1] == votes[:, -2]]
    assert len(tied) > 30
    assert agreement(KernelSVM(pca=1), theirs, features, labels, tied) >= 0.97


def test_pairs_too_large_for_a_kernel_matrix_give_the_same_model(monkeypatch):
    monkeypatch.setattr(svm, "_KERNEL_BYTES", 1000)
    assert agreement(KernelSVM(), make_pipeline(PCA(0.9), SVC()), *problem(3)) >= 0.99


def test_more_features_than_rows():
    features, labels, test = problem(2)
    theirs = make_pipeline(PCA(0.9), SVC())
    assert agreement(KernelSVM(), theirs, features[:12], labels[:12], test) >= 0.99


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
def test_a_row_on_the_boundary_is_decided_alike_in_any_batch(classifier):
    features, labels, test = problem(4)
    inside, outside = test[:60], test[60:120]
    home = classifier.fit(features, labels).predict(inside)
    for _ in range(24):
        middle = (inside + outside) / 2
        stays = (classifier.predict(middle) == home)[:, None]
        inside, outside = np.where(stays, middle, inside), np.where(stays, outside, middle)
    alone = [classifier.predict(row[None])[0] for row in inside]
    np.testing.assert_array_equal(classifier.predict(inside), alone)


def test_an_interrupted_network_is_not_returned(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Perceptron().fit(*problem(2)[:2])


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
def test_scikit_learns_conventions(classifier):
    check_estimator(classifier, on_skip=None)
