"""What the classifiers on HOG features share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from spillover.errors import InputError

Arrays = dict[str, NDArray[Any]]
Features = NDArray[np.float32]
Indices = NDArray[np.intp]

_BLOCK_ROWS = 64


class ArrayClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A classifier that scikit-learn's solvers fit, and that keeps nothing but plain arrays.

    The arrays' names and meanings are a file format: stored models must open in later releases.
    """

    @abstractmethod
    def _solve(self, features: Features, targets: Indices) -> Arrays:
        """What `_decide` needs. `targets` are indices into `classes_`."""

    @abstractmethod
    def _decide(self, features: Features) -> Indices:
        """The index into `classes_` for each row of one block."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        features, labels = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(labels)
        self.classes_, targets = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("The training images are all of one class. Give at least two classes.")
        solved = self._solve(features, targets)
        self.arrays_ = {name: np.asarray(array, order="C") for name, array in solved.items()}
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self)
        features = validate_data(self, X, dtype=np.float32, reset=False)
        # BLAS rounds by the shape of a product, so one shape keeps a row apart from its batch.
        block = np.zeros((_BLOCK_ROWS, self.n_features_in_), np.float32)
        decisions = []
        for start in range(0, len(features), _BLOCK_ROWS):
            rows = features[start : start + _BLOCK_ROWS]
            block[: len(rows)] = rows
            decisions.append(self._decide(block)[: len(rows)])
        return self.classes_[np.concatenate(decisions)]  # type: ignore[no-any-return]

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


def best_class(scores: Features) -> Indices:
    """Each row's best column. For two classes scikit-learn has one: the second class's lead."""
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)


def stopping_early() -> AbstractContextManager[None]:
    """Silence the solvers' warning about a limit on iterations, which is the user's own setting."""
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
