"""scikit-learn's forests, asked tree by tree.

Their own `predict` spends longer on handing out each tree than the tree takes for 256 images.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def quickened(model: Any) -> Any:
    """What answers as the model does. That is the model itself, unless it is a plain forest."""
    # That package is slow to import, and any forest has imported it.
    if not (ensemble := sys.modules.get("sklearn.ensemble")):
        return model
    plain = type(model) in (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
    return _Forest(model) if plain and model.n_outputs_ == 1 else model


class _Forest:
    def __init__(self, forest: Any) -> None:
        self._forest = forest

    def predict_proba(self, rows: NDArray[Any]) -> Any:
        if rows.shape[1:] != (self._forest.n_features_in_,):
            # For its own message.
            return self._forest.predict_proba(rows)
        rows, trees = np.ascontiguousarray(rows, np.float32), self._forest.estimators_
        return sum(each.tree_.predict(rows) for each in trees) / len(trees)

    def predict(self, rows: NDArray[Any]) -> Any:
        return self._forest.classes_[self.predict_proba(rows).argmax(1)]
