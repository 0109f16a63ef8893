"""What happens to each class: precision, recall, F1 and confusion."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from spillover.analysis.outcomes import Condition, Outcomes
from spillover.analysis.rates import share
from spillover.analysis.statistics import Array
from spillover.models.non_classes import ABSTAINED, NO_ANSWER, OTHER_CLASS

_NOT_CLASSES = {ABSTAINED: "(abstained)", OTHER_CLASS: "(other class)", NO_ANSWER: "(no answer)"}


def per_class(
    outcomes: Outcomes, classes: Sequence[str], condition: Condition, target: str
) -> pd.DataFrame:
    """A row for each class that has images. Counts are pooled over seeds."""
    rows = np.array(list(outcomes.rows[condition][target].values()))
    scored = outcomes.scored[rows]

    def count(indices: Array, chosen: Array) -> Array:
        return np.bincount(np.broadcast_to(indices, chosen.shape)[chosen], minlength=len(classes))

    support = count(outcomes.labels, scored)
    columns = {"class": classes, "n": count(outcomes.labels, scored.sum(axis=0) > 0)}
    for prefix, shown in [("clean_", outcomes.clean_row[rows]), ("", rows)]:
        predicted = outcomes.predicted[shown]
        right = count(outcomes.labels, outcomes.right[shown] & scored)
        claimed = count(predicted, scored & (predicted >= 0))
        columns[f"{prefix}precision"] = share(right, claimed)
        columns[f"{prefix}recall"] = share(right, support)
        columns[f"{prefix}f1"] = share(2 * right, support + claimed)
    return pd.DataFrame(columns).rename_axis("label")[support > 0]


def confusion(
    outcomes: Outcomes, classes: Sequence[str], condition: Condition, target: str
) -> pd.DataFrame:
    """Counts over seeds, with true classes down and predictions across."""
    rows = np.array(list(outcomes.rows[condition][target].values()))
    scored = outcomes.scored[rows]
    labels = np.broadcast_to(outcomes.labels, scored.shape)[scored]
    predicted = outcomes.predicted[rows][scored]
    down = np.unique(labels)
    # The true classes come first, so that right answers lie on the diagonal.
    others = np.setdiff1d(predicted, down)
    across = np.concatenate([down, others[others >= 0], others[others < 0]])
    counts = np.zeros((len(down), len(across)), dtype=np.int32)
    np.add.at(counts, (down.searchsorted(labels), pd.Index(across).get_indexer(predicted)), 1)
    return pd.DataFrame(
        counts,
        index=pd.Index([class_name(classes, index) for index in down], name="class"),
        columns=pd.Index([class_name(classes, index) for index in across], name="prediction"),
    )


def class_name(classes: Sequence[str], index: int) -> str:
    return classes[index] if index >= 0 else _NOT_CLASSES[index]
