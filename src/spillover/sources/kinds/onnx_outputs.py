"""Which of an ONNX file's outputs is its answer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.models.outputs import likely_scores


def answering_outputs(rows: Mapping[str, NDArray[Any]]) -> list[str]:
    """Those that are left in question by what each gives on a few images, as N×K arrays."""
    floats = {name: row for name, row in rows.items() if row.dtype.kind == "f"}
    labels = {name: row for name, row in rows.items() if name not in floats}
    pool = [
        name
        for name, scores in floats.items()
        if any(_decides(scores, label) for label in labels.values())
    ]
    if not pool and (named := [name for name in labels if _overrules(name, rows)]):
        return named
    # What has the shape of the labels, and does not decide them, is their confidence.
    shapes = {row.shape for row in labels.values()}
    pool = pool or [name for name, row in floats.items() if row.shape not in shapes]
    if not pool:
        return [name for name, row in labels.items() if row.shape[1] == 1]
    likely = likely_scores({name: rows[name].shape[1] for name in pool})
    wide = [name for name in pool if rows[name].shape[1] > 1]
    # One number beside a row is taken only if its name says that it is a logit.
    if wide and not any(name in wide or "logit" in name.lower() for name in likely):
        return wide + likely
    return likely or pool


def _overrules(name: str, rows: Mapping[str, NDArray[Any]]) -> bool:
    """sklearn-onnx gives a binary SVM's two scores the wrong way round."""
    pairs = (row for row in rows.values() if row.shape[1] == 2 and row.dtype.kind == "f")
    return any(np.array_equal(row.argmin(1)[:, None], rows[name]) for row in pairs)


def _decides(scores: NDArray[Any], labels: NDArray[Any]) -> bool:
    if scores.shape[1] > 1:
        return np.array_equal(scores.argmax(1)[:, None], labels)
    # A confidence agrees with the labels too, for as long as they are all 1.
    return bool(np.any(labels == 0)) and any(np.array_equal(scores > at, labels) for at in (0, 0.5))
