"""Training features with their labels, and what several classifiers can share of the work."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from spillover.support.errors import InputError

Arrays = dict[str, NDArray[Any]]
Features = NDArray[np.float32]
Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Examples:
    """A row of features and a label for each image. Classifiers never write into them."""

    features: Features
    labels: NDArray[Any]

    def take(self, rows: Indices) -> "Examples":
        return Examples(self.features[rows], self.labels[rows])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(
            np.concatenate([self.features, other.features]),
            np.concatenate([self.labels, other.labels]),
        )

    def principal_axes(self, share: float) -> Arrays:
        """The axes that scikit-learn's `PCA(share)` keeps, and the mean's place on them."""
        pca = self._pca
        explained = np.cumsum(pca.explained_variance_ratio_)
        kept = None if share == 1 else np.searchsorted(explained, share, side="right") + 1
        axes = np.ascontiguousarray(pca.components_[:kept].T)
        return {"axes": axes, "origin": pca.mean_ @ axes}

    @cached_property
    def _pca(self) -> Any:
        if (self.features == self.features[0]).all():
            raise InputError("The training images all have the same HOG features. Are they blank?")
        count, width = self.features.shape
        # The covariance is the faster way until it is much larger than the features themselves.
        method = "covariance_eigh" if width <= 2 * count else "full"
        return PCA(svd_solver=method).fit(self.features)
