"""What the classifiers on HOG features share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from spillover.classical.examples import Arrays, Examples, Features, Indices
from spillover.support.errors import InputError

_BLOCK_ROWS = 256


class Decisions(NamedTuple):
    """Each row's index into `classes_`, and whether rounding could have changed it."""

    targets: Indices
    close: NDArray[np.bool_]


class ArrayClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A classifier that scikit-learn's solvers fit, and that keeps nothing but plain arrays.

    The arrays' names and meanings are a file format: stored models must open in later releases.
    """

    @abstractmethod
    def _solve(self, examples: Examples, targets: Indices) -> Arrays:
        """What `_decide` needs. `targets` are indices into `classes_`."""

    @abstractmethod
    def _decide(self, features: Features) -> Decisions:
        """Classify one block of rows."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        features, labels = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(labels)
        return self.fit_examples(Examples(features, labels))

    def fit_examples(self, examples: Examples) -> Self:
        """`fit`, with no copy and no second PCA where other classifiers use the same examples."""
        self.n_features_in_ = examples.features.shape[1]
        self.classes_, targets = np.unique(examples.labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("The training images are all of one class. Give at least two classes.")
        solved = self._solve(examples, targets)
        self.arrays_ = {name: np.asarray(array, order="C") for name, array in solved.items()}
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self)
        features = validate_data(self, X, dtype=np.float32, reset=False)
        blocks = np.split(features, range(_BLOCK_ROWS, len(features), _BLOCK_ROWS))
        targets, close = map(np.concatenate, zip(*map(self._decide, blocks), strict=True))
        # BLAS rounds a row by its place in the batch, so a close call is settled alone.
        for row in np.flatnonzero(close):
            targets[row] = self._decide(features[[row]]).targets[0]
        return np.asarray(self.classes_[targets])

    def to_arrays(self) -> Arrays:
        """Everything that `fit` learned."""
        shared = {"classes": self.classes_, "feature_count": np.array([self.n_features_in_])}
        return shared | self.arrays_

    def load_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Take the result of `to_arrays` in place of a fit."""
        self.arrays_ = dict(arrays)
        self.classes_ = self.arrays_.pop("classes")
        self.n_features_in_ = int(self.arrays_.pop("feature_count")[0])
        return self


def squared_norms(rows: Features) -> Features:
    norms: Features = np.einsum("ij,ij->i", rows, rows)
    return norms


def too_close(first: Features, second: Features) -> NDArray[np.bool_]:
    """Where rounding in float32 could swap two scores."""
    return np.isclose(first, second, rtol=1e-5, atol=1e-4)


def best_score(scores: Features) -> Decisions:
    """Each row's best column. A lone column is the lead of the second of two classes."""
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    ranked = np.sort(scores, axis=1)
    return Decisions(scores.argmax(axis=1), too_close(ranked[:, -1], ranked[:, -2]))


def stopping_early() -> AbstractContextManager[None]:
    """Silence the solvers' warning about a limit on iterations, which is the user's own setting."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
