"""k nearest neighbours."""

from dataclasses import dataclass

import numpy as np

from spillover.classical.estimator import ArrayClassifier, Decisions, squared_norms, too_close
from spillover.classical.examples import Arrays, Examples, Features, Indices
from spillover.support.errors import InputError


@dataclass(eq=False, repr=False)
class NearestNeighbours(ArrayClassifier):
    """A vote of the `k` nearest rows. As in scikit-learn, a tie goes to the lowest class."""

    k: int = 3

    def _solve(self, examples: Examples, targets: Indices) -> Arrays:
        features = examples.features
        if not 1 <= self.k <= len(features):
            raise InputError(
                f"k={self.k} should be from 1 to the {len(features)} training images. "
                "Change k=, or give more images."
            )
        # Centred rows lose less to cancellation in float32.
        mean = features.mean(axis=0)
        rows = features - mean
        return {"mean": mean, "rows": rows, "offsets": squared_norms(rows) / 2, "targets": targets}

    def _decide(self, features: Features) -> Decisions:
        fitted = self.arrays_
        # x·r − ‖r‖²/2 rises as ‖x − r‖ falls.
        closeness = (features - fitted["mean"]) @ fitted["rows"].T
        closeness -= fitted["offsets"]
        each = np.arange(len(features))
        votes = np.zeros((len(features), len(self.classes_)), np.intp)
        for _ in range(self.k):
            nearest = closeness.argmax(axis=1)
            votes[each, fitted["targets"][nearest]] += 1
            last_voter = closeness[each, nearest]
            closeness[each, nearest] = -np.inf
        return Decisions(votes.argmax(axis=1), too_close(last_voter, closeness.max(axis=1)))
