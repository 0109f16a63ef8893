"""The `hog-*` targets: their settings, and the way from pixels to labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from spillover.classical.estimator import ArrayClassifier
from spillover.classical.examples import Arrays, Examples
from spillover.classical.hog import HOG
from spillover.classical.kernel import BlockNorm
from spillover.classical.neighbours import NearestNeighbours
from spillover.classical.perceptron import Optimiser, Perceptron
from spillover.classical.svm import KernelSVM, LinearSVM
from spillover.classical.tree import Tree
from spillover.support.errors import InputError
from spillover.support.specs import Count, Positive, configure
from spillover.threats.budgets import eps_in_8_bits

if TYPE_CHECKING:
    from torch import nn

Share = Annotated[Positive, Field(le=1)]
SolverSeed = Annotated[int, Field(ge=0, lt=2**32)]
Levels = Annotated[float, BeforeValidator(lambda eps: eps_in_8_bits(eps, "linf"))]

_MOST_FEATURES = 100_000
_MOST_FEATURE_BYTES = 4 * 2**30
_FEWER_FEATURES = "Lower --size (64 is usual for HOG), raise cell=, or set block=1."


@dataclass(frozen=True)
class HogPipeline(ABC):
    """HOG features and a classifier on them. It holds settings only, so its `repr` names a fit.

    `noise` and `adversarial` are the L∞ budgets of extra copies of the training images, which a
    study makes before it fits. `seed` decides those copies, a search, and the solver's draws.
    """

    has_gradients: ClassVar[bool] = True

    orientations: Count = 6
    cell: Count = 8
    block: Count = 3
    block_norm: BlockNorm = "L2-Hys"
    noise: Levels | None = None
    adversarial: Levels | None = None
    seed: SolverSeed = 0

    def __post_init__(self) -> None:
        self.hog().check_settings()

    @abstractmethod
    def classifier(self) -> ArrayClassifier:
        """A scikit-learn estimator on the features, not yet fitted."""

    def hog(self) -> HOG:
        return HOG(self.orientations, self.cell, self.block, self.block_norm)

    def check(self, size: tuple[int, int], images: int = 0) -> None:
        """Refuse training images of this height and width if they give no features, or too many."""
        if (count := self.hog().feature_count(size)) > _MOST_FEATURES:
            raise InputError(
                f"Images of {size[0]}×{size[1]} pixels give {count:,} HOG features each, and a "
                f"classifier can be fitted on {_MOST_FEATURES:,} at most. {_FEWER_FEATURES}"
            )
        rows = images * (1 + bool(self.noise) + bool(self.adversarial))
        if (needed := 4 * rows * count) > _MOST_FEATURE_BYTES:
            raise InputError(
                f"The HOG features of {rows:,} training images would take "
                f"{needed / 2**30:.1f} GiB, and a fit needs several copies. {_FEWER_FEATURES}"
            )

    def examples(self, batches: Iterable[NDArray[np.uint8]], labels: NDArray[np.int64]) -> Examples:
        """The features of batches of N×H×W×3 images, with all their labels."""
        rows = []
        for pixels in batches:
            rows.append(self.hog().transform(pixels))
            self.check((pixels.shape[1], pixels.shape[2]), len(labels))
        if not len(labels) or sum(map(len, rows)) != len(labels):
            raise InputError(
                f"There are {sum(map(len, rows))} training images and {len(labels)} labels. "
                "Give some images, and one label for each."
            )
        return Examples(np.concatenate(rows), labels)

    def fit(self, batches: Iterable[NDArray[np.uint8]], labels: NDArray[np.int64]) -> Arrays:
        """The arrays that `predict` needs, from these images alone and with no search."""
        return self.fit_examples(self.examples(batches, labels))

    def fit_examples(self, examples: Examples) -> Arrays:
        return self.classifier().fit_examples(examples).to_arrays()

    def predict(
        self, fitted: Mapping[str, NDArray[Any]], pixels: NDArray[np.uint8]
    ) -> NDArray[np.int64]:
        """The label of each of N×H×W×3 images, from among those given to `fit`."""
        if not len(pixels):
            return np.empty(0, np.int64)
        classifier = self._loaded(fitted, (pixels.shape[1], pixels.shape[2]))
        return classifier.predict(self.hog().transform(pixels)).astype(np.int64)

    def differentiable(
        self, fitted: Mapping[str, NDArray[Any]], size: tuple[int, int], class_count: int = 0
    ) -> "nn.Module":
        """A twin that attacks can take gradients of: N×3×H×W images in [0, 1] to logits.

        `size` is that of the training images. A label's logit is in the column of that number;
        `class_count` adds columns for labels above those given to `fit`.
        """
        from spillover.classical.twins import Twin  # Fitting and predicting need no torch.

        if not self.has_gradients:
            raise InputError(
                "A decision tree gives no gradients, so it cannot be a surrogate. Make it a "
                "--target, and craft on hog-linear-svm with the same HOG settings."
            )
        classifier = self._loaded(fitted, size)
        columns = max(class_count, int(classifier.classes_.max()) + 1)
        return Twin(self.hog(), classifier, (size[0], size[1]), columns).eval()

    def _loaded(self, fitted: Mapping[str, NDArray[Any]], size: tuple[int, int]) -> ArrayClassifier:
        classifier = self.classifier().load_arrays(fitted)
        if self.hog().feature_count(size) != classifier.n_features_in_:
            raise InputError(
                f"This HOG classifier was not fitted on images of {size[0]}×{size[1]} pixels. "
                "Give it images of its training size."
            )
        return classifier


@dataclass(frozen=True)
class Searchable(HogPipeline):
    """A pipeline with one setting that a study can choose from `grid`, on `search` images."""

    searched: ClassVar[str]
    grid: ClassVar[tuple[float, ...]]

    search: Count | None = None


@dataclass(frozen=True)
class HogKnn(Searchable):
    """HOG, then a vote of the k nearest training images."""

    searched = "k"
    grid = (3, 5, 9, 15)

    k: Count = NearestNeighbours.k

    def classifier(self) -> ArrayClassifier:
        return NearestNeighbours(self.k)


@dataclass(frozen=True)
class HogTree(Searchable):
    """HOG, then a decision tree."""

    has_gradients = False
    searched = "depth"
    grid = (3, 5, 10, 15)

    depth: Count = Tree.depth

    def classifier(self) -> ArrayClassifier:
        return Tree(self.depth, self.seed)


@dataclass(frozen=True)
class HogLinearSvm(Searchable):
    """HOG, PCA, then a linear SVM."""

    searched = "pca"
    grid = (0.7, 0.8, 0.9, 0.95)

    pca: Share = LinearSVM.pca
    alpha: Positive = LinearSVM.alpha
    max_iterations: Count | None = LinearSVM.max_iterations

    def classifier(self) -> ArrayClassifier:
        return LinearSVM(self.pca, self.alpha, self.max_iterations, self.seed)


@dataclass(frozen=True)
class HogRbfSvm(Searchable):
    """HOG, PCA, then an SVM with an RBF kernel."""

    searched = "c"
    grid = (0.1, 1.0, 10.0)

    pca: Share = KernelSVM.pca
    c: Positive = KernelSVM.c
    max_iterations: Count | None = KernelSVM.max_iterations

    def classifier(self) -> ArrayClassifier:
        return KernelSVM(self.pca, self.c, self.max_iterations)


@dataclass(frozen=True)
class HogMlp(HogPipeline):
    """HOG, then a shallow network."""

    epochs: Count = Perceptron.epochs
    batch: Count = Perceptron.batch
    rate: Positive = Perceptron.rate
    optimiser: Optimiser = Perceptron.optimiser

    def classifier(self) -> ArrayClassifier:
        return Perceptron(self.epochs, self.batch, self.rate, self.seed, self.optimiser)


PIPELINES: dict[str, HogPipeline] = {
    "hog-knn": HogKnn(),
    "hog-tree": HogTree(),
    "hog-linear-svm": HogLinearSvm(),
    "hog-rbf-svm": HogRbfSvm(),
    "hog-mlp": HogMlp(),
}


def parse_pipeline(name: str, settings: Mapping[str, Any], spec: str) -> HogPipeline:
    pipeline = configure(PIPELINES[name], settings, spec)
    if isinstance(pipeline, Searchable) and pipeline.search and pipeline.searched in settings:
        raise InputError(f"search= chooses {pipeline.searched}= itself. Give only one of the two.")
    return pipeline
