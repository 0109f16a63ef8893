"""Noticing a model that does no better than guessing, and naming the likely cause."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spillover.support.errors import InputError
from spillover.support.wording import counted

# The share of the way from chance to perfect that a model must come.
_MARGIN = 0.05
# A model that always picks one letter is right by luck, and no attack could fool it.
_MARGIN_WITH_CHOICES = 0.3
_CONVINCING = 0.4
_FEWEST_IN_A_CLASS = _FEWEST_TO_JUDGE = 4
_FEW_CLASSES = 20
_TOO_FEW = "Even a sound model can miss all of so few: use more images."


def check_above_chance(
    name: str,
    labels: NDArray[np.int64],
    predictions: NDArray[np.int64],
    classes: int,
    choices: int | None = None,
) -> None:
    """`choices` is the number of classes that it was offered for each image, if not all."""
    if classes < 2:
        return
    accuracy = float(np.mean(labels == predictions))
    is_constant = len(set(predictions)) == 1 < len(set(labels))
    if not accuracy and len(labels) < _FEWEST_TO_JUDGE:
        # Among few classes, a miss is often the next class by chance.
        shift = _shifted(labels, predictions) if classes > _FEW_CLASSES else ""
        raise InputError(
            f"{name} gets 0 of {counted(len(labels), 'clean image')} right, so "
            f"there is nothing to fool. {shift or _TOO_FEW} "
            "To go on all the same, add --allow-chance."
        )
    if choices:
        # Naming the commonest class whatever the image can beat the margin.
        if not is_constant and accuracy >= (1 + _MARGIN_WITH_CHOICES * (choices - 1)) / choices:
            return
        how = "by always giving one answer" if is_constant else "which is too near to guessing"
        raise InputError(
            f"{name} gets {accuracy:.1%} of {len(labels)} clean images right, {how} "
            f"among {choices} choices, so success rates would mean nothing. Check that it "
            "takes images and that the classes' names describe them, or use more images. To go on "
            "all the same, add --allow-chance."
        )
    if is_constant:
        raise InputError(
            f"{name} gives the same answer on all {len(labels)} clean images, which is no better "
            "than guessing, so success rates would mean nothing. Check that it returns a score "
            "for each class, and not the confidence of its top class. "
            f"{_likely_cause(labels, predictions)} To go on all the same, add --allow-chance."
        )
    if accuracy > (1 + _MARGIN * (classes - 1)) / classes:
        if swapped := _systematic_swap(labels, predictions):
            raise InputError(
                f"{name} gets {accuracy:.1%} of {len(labels)} clean images right, but it nearly "
                f"always takes class number {swapped[0]} for one other class, so it seems to "
                "number the classes differently. Check the class order, and that each of its "
                "classes has a folder, even an empty one. To go on, add --allow-chance."
            )
        return
    raise InputError(
        f"{name} gets {accuracy:.1%} of {len(labels)} clean images right, which is no better than "
        f"guessing among {classes} classes, so success rates would mean nothing. "
        f"{_likely_cause(labels, predictions)} To go on all the same, add --allow-chance."
    )


def _systematic_swap(labels: NDArray[np.int64], predictions: NDArray[np.int64]) -> list[int]:
    """The classes that another one-to-one numbering would turn from all wrong to mostly right."""
    # Small classes go first: where each image is a class, their table would not fit in memory.
    if not (common := np.bincount(labels)[labels] >= _FEWEST_IN_A_CLASS).any():
        return []
    counts = pd.crosstab(labels[common], predictions[common])
    from scipy.optimize import linear_sum_assignment  # Slow to import.

    rows, columns = linear_sum_assignment(counts, maximize=True)
    moved = counts.index[rows] != counts.columns[columns]
    classes = counts.index[rows[moved]]
    theirs = np.isin(labels, classes)
    gained = counts.to_numpy()[rows[moved], columns[moved]].sum()
    right = np.sum(theirs & (labels == predictions))
    displaced = np.sum(np.isin(labels, counts.columns[columns[moved]]) & (labels == predictions))
    systematic = gained >= 0.7 * theirs.sum() and right <= 0.1 * gained
    systematic &= gained - displaced >= 0.1 * len(labels)
    return list(classes) if systematic else []


def _shifted(labels: NDArray[np.int64], predictions: NDArray[np.int64]) -> str:
    if labels.min() > 0 and np.mean(labels - 1 == predictions) > _CONVINCING:
        return "The labels seem to count from 1: add --label-base 1."
    if np.mean(labels + 1 == predictions) > _CONVINCING:
        return (
            "The model's answers are one above the labels: it may have a background class "
            "first, or the labels count from 0 and need --label-base 0."
        )
    return ""


def _likely_cause(labels: NDArray[np.int64], predictions: NDArray[np.int64]) -> str:
    if len(set(predictions)) > 1 or len(set(labels)) == 1:
        if shift := _shifted(labels, predictions):
            return shift
        if _consistent(labels, predictions):
            return (
                "It tells the classes apart but numbers them differently: check the class order, "
                "or give --train to fine-tune a network on these classes."
            )
    return (
        "Check that the model takes images in [0, 1] and normalises them itself, that the labels "
        "count from 0 (else add --label-base 1), and that the class order is the model's. An "
        "embedding will not do, and a network for other classes needs --train."
    )


def _consistent(labels: NDArray[np.int64], predictions: NDArray[np.int64]) -> bool:
    """Whether images of one class get one answer far more often than any two images do."""
    counts = pd.crosstab(labels, predictions).to_numpy()

    def pairs(sizes: NDArray[np.int64]) -> int:
        return int((sizes * (sizes - 1)).sum())

    if not pairs(counts.sum(1)):
        return False
    by_chance = pairs(counts.sum(0)) / pairs(counts.sum(keepdims=True))
    return pairs(counts) / pairs(counts.sum(1)) > by_chance + _CONVINCING * (1 - by_chance)
