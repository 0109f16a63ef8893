"""A shallow network."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from spillover.classical.estimator import ArrayClassifier, Decisions, best_score, stopping_early
from spillover.classical.examples import Arrays, Examples, Features, Indices

Optimiser = Literal["adam", "sgd"]

_HIDDEN_WIDTHS = (256, 64, 16)


@dataclass(eq=False, repr=False)
class Perceptron(ArrayClassifier):
    """ReLU layers of 256, 64 and 16 units, trained at the learning rate `rate`."""

    epochs: int = 30
    batch: int = 64
    rate: float = 0.001
    seed: int = 0
    optimiser: Optimiser = "adam"

    def _solve(self, examples: Examples, targets: Indices) -> Arrays:
        solver = MLPClassifier(
            _HIDDEN_WIDTHS,
            solver=self.optimiser,
            momentum=0,
            batch_size=min(self.batch, len(targets)),
            learning_rate_init=self.rate,
            max_iter=self.epochs,
            n_iter_no_change=self.epochs,
            random_state=self.seed,
        )
        # A batch is too little to share out: on a busy machine, threads would mostly wait.
        with stopping_early(), threadpool_limits(1, "blas"):
            warnings.filterwarnings("ignore", "Training interrupted")
            solver.fit(examples.features, targets)
        if len(solver.loss_curve_) < self.epochs:
            # scikit-learn swallows Ctrl-C, and its half-trained network would be cached.
            raise KeyboardInterrupt
        weights = {f"weights.{layer}": array for layer, array in enumerate(solver.coefs_)}
        biases = {f"biases.{layer}": array for layer, array in enumerate(solver.intercepts_)}
        return weights | biases

    def _decide(self, features: Features) -> Decisions:
        for layer in range(len(_HIDDEN_WIDTHS) + 1):
            scores = features @ self.arrays_[f"weights.{layer}"] + self.arrays_[f"biases.{layer}"]
            features = np.maximum(scores, 0)
        return best_score(scores)
