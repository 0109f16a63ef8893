"""Support vector machines on principal components."""

import threading
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from spillover.classical.estimator import (
    ArrayClassifier,
    Decisions,
    best_score,
    squared_norms,
    stopping_early,
    too_close,
)
from spillover.classical.examples import Arrays, Examples, Features, Indices
from spillover.support.process.threads import map_in_threads, thread_count

_UNTIL_CONVERGED = 2**31 - 1
# For all the kernel matrices that exist at one time. libsvm takes them in float64.
_KERNEL_BYTES = 3 * 2**30
_KERNEL_ROWS = 256
# libsvm's cache of kernel rows, in MB. Beside a whole matrix, a larger one only costs time.
_SMALL_CACHE = 10


@dataclass(eq=False, repr=False)
class LinearSVM(ArrayClassifier):
    """PCA that keeps the share `pca` of the variance, then hinge-loss SGD, one against the rest."""

    pca: float = 0.9
    alpha: float = 0.0001
    max_iterations: int | None = None
    seed: int = 0

    def _solve(self, examples: Examples, targets: Indices) -> Arrays:
        axes = examples.principal_axes(self.pca)
        solver = SGDClassifier(
            "hinge",
            alpha=self.alpha,
            max_iter=self.max_iterations or _UNTIL_CONVERGED,
            n_jobs=thread_count(),
            random_state=self.seed,
        )
        with stopping_early():
            solver.fit(_project(examples.features, axes), targets)
        # Both steps are linear, so they fold into one.
        return {
            "weights": axes["axes"] @ solver.coef_.T,
            "biases": solver.intercept_ - axes["origin"] @ solver.coef_.T,
        }

    def _decide(self, features: Features) -> Decisions:
        return best_score(features @ self.arrays_["weights"] + self.arrays_["biases"])


@dataclass(eq=False, repr=False)
class KernelSVM(ArrayClassifier):
    """PCA that keeps the share `pca` of the variance, then scikit-learn's `SVC` with an RBF kernel.

    As in `SVC`, each pair of classes has one vote and a tie goes to the lowest class.
    """

    pca: float = 0.9
    c: float = 1.0
    max_iterations: int | None = None

    def _solve(self, examples: Examples, targets: Indices) -> Arrays:
        axes = examples.principal_axes(self.pca)
        points = _project(examples.features, axes)
        gamma = 1 / (points.shape[1] * float(points.var(dtype=np.float64)))  # SVC's "scale".
        classes = len(self.classes_)
        # How much each point counts for its own class against each rival.
        weights = np.zeros((len(points), classes), np.float32)
        biases = np.zeros((classes, classes), np.float32)
        largest_pair = int(np.sort(np.bincount(targets))[-2:].sum())
        kernels = _KernelMatrices(largest_pair)

        def solve_pair(pair: tuple[int, int]) -> None:
            first, second = pair
            members = np.flatnonzero((targets == first) | (targets == second))
            solver = self._fit_pair(points[members], targets[members], gamma, kernels)
            support = members[solver.support_]
            rivals = np.where(targets[support] == first, second, first)
            weights[support, rivals] = np.abs(solver.dual_coef_[0])
            biases[second, first] = solver.intercept_[0]  # Positive favours the second class.

        pairs = list(combinations(range(classes), 2))
        at_once = min(len(pairs), max(1, _KERNEL_BYTES // _kernel_bytes(largest_pair)))
        # The pairs share the cores out. More BLAS threads than that would spin against each other.
        with stopping_early(), threadpool_limits(max(1, thread_count() // at_once), "blas"):
            map_in_threads(solve_pair, pairs, at_once)

        by_class = np.argsort(targets, kind="stable")
        support = by_class[weights[by_class].any(axis=1)]
        return axes | {
            "support": _as_columns(points[support], gamma),
            "class_starts": np.searchsorted(targets[support], np.arange(classes + 1)),
            "weights": weights[support],
            "biases": biases,
        }

    def _fit_pair(
        self, points: Features, targets: Indices, gamma: float, kernels: "_KernelMatrices"
    ) -> Any:
        # Without a seed, SVC draws one from NumPy's global state, though it has no use for it.
        solver = SVC(C=self.c, gamma=gamma, max_iter=self.max_iterations or -1, random_state=0)
        if _kernel_bytes(len(points)) > _KERNEL_BYTES:
            return solver.fit(points, targets)
        solver.set_params(kernel="precomputed", cache_size=_SMALL_CACHE)
        with config_context(assume_finite=True):
            return solver.fit(kernels.of(points, gamma), targets)

    def _decide(self, features: Features) -> Decisions:
        fitted = self.arrays_
        points = _project(features, fitted)
        # A class at a time, so that its part of the kernel matrix stays in the cache.
        spans = (slice(*ends) for ends in pairwise(fitted["class_starts"]))
        by_class = [_rbf(points, fitted["support"][:, s]) @ fitted["weights"][s] for s in spans]
        evidence = np.stack(by_class, axis=1)  # Image × class × rival.
        evidence += fitted["biases"]
        against = evidence.swapaxes(1, 2)
        wins = evidence > against
        unclear = too_close(evidence, against) & ~np.eye(len(self.classes_), dtype=bool)
        # A class that clearly beats every rival wins, however the other pairs fall.
        settled = (wins & ~unclear).sum(axis=2).max(axis=1) == len(self.classes_) - 1
        return Decisions(wins.sum(axis=2).argmax(axis=1), unclear.any(axis=(1, 2)) & ~settled)


class _KernelMatrices(threading.local):
    """Each thread writes over its last matrix: fresh memory costs as much as the solver."""

    def __init__(self, most_points: int) -> None:
        self._memory = np.empty(min(_kernel_bytes(most_points), _KERNEL_BYTES) // 8)

    def of(self, points: Features, gamma: float) -> NDArray[np.float64]:
        count, columns = len(points), _as_columns(points, gamma)
        kernel = self._memory[: count**2].reshape(count, count)
        for start in range(0, count, _KERNEL_ROWS):
            rows = slice(start, start + _KERNEL_ROWS)
            kernel[rows, start:] = upper = _rbf(points[rows], columns[:, start:])
            kernel[start:, rows] = upper.T
        return kernel


def _project(features: Features, axes: Arrays) -> Features:
    points: Features = features @ axes["axes"] - axes["origin"]
    return points


def _as_columns(points: Features, gamma: float) -> Features:
    """A column for each point p, whose product with (x, 1, ‖x‖²) is −gamma·‖x − p‖²."""
    columns = np.vstack([2 * points.T, -squared_norms(points), -np.ones_like(points[:, 0])])
    columns *= gamma
    return columns


def _rbf(points: Features, columns: Features) -> Features:
    """exp(−gamma·‖x − p‖²) for each point x and each p given to `_as_columns`."""
    rows = np.column_stack([points, np.ones_like(points[:, 0]), squared_norms(points)])
    exponents: Features = rows @ columns
    np.exp(exponents, out=exponents)
    return exponents


def _kernel_bytes(points: int) -> int:
    return 8 * points**2
