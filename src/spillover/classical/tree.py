"""A decision tree."""

from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from spillover.classical.estimator import ArrayClassifier, Decisions
from spillover.classical.examples import Arrays, Examples, Features, Indices

_NO_CHILD = -1


@dataclass(eq=False, repr=False)
class Tree(ArrayClassifier):
    """scikit-learn's tree, at most `depth` deep. `seed` picks among equally good splits."""

    depth: int = 10
    seed: int = 0

    def _solve(self, examples: Examples, targets: Indices) -> Arrays:
        solver = DecisionTreeClassifier(max_depth=self.depth, random_state=self.seed)
        # The solver reads one feature at a time.
        tree = solver.fit(np.asfortranarray(examples.features), targets).tree_
        return {
            "left": tree.children_left,
            "right": tree.children_right,
            "feature": tree.feature,
            "threshold": tree.threshold,
            "targets": tree.value[:, 0].argmax(axis=1),
        }

    def _decide(self, features: Features) -> Decisions:
        tree = self.arrays_
        nodes = np.zeros(len(features), np.intp)
        while len(moving := np.flatnonzero(tree["left"][nodes] != _NO_CHILD)):
            at = nodes[moving]
            goes_left = features[moving, tree["feature"][at]] <= tree["threshold"][at]
            nodes[moving] = np.where(goes_left, tree["left"][at], tree["right"][at])
        return Decisions(tree["targets"][nodes], close=np.zeros(len(nodes), bool))
