"""Choosing a pipeline's main setting by stratified cross-validation."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.utils import resample

from spillover.classical.examples import Examples
from spillover.classical.pipelines import Searchable
from spillover.support.errors import InputError

FOLDS = 5
# With fewer, a fold would hold less than the 15 neighbours that k-NN tries.
_FEWEST_IMAGES = 20


def grid_search(
    pipeline: Searchable, examples: Examples
) -> tuple[Searchable, list[dict[str, Any]]]:
    """The pipeline with its best value, or the first of the best, and each candidate's result.

    A result has the `settings` tried, the folds' mean `accuracy`, and their standard deviation as
    `spread`. PCA is fitted inside each fold, once for all the candidates.
    """
    tried: list[dict[str, Any]] = [{pipeline.searched: value} for value in pipeline.grid]
    candidates = [replace(pipeline, search=None, **settings) for settings in tried]
    sample = _subsample(examples, pipeline.search or len(examples.labels), pipeline.seed)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=pipeline.seed)
    by_fold = []
    for rows in folds.split(sample.features, sample.labels):
        train, test = map(sample.take, rows)
        fitted = (candidate.classifier().fit_examples(train) for candidate in candidates)
        by_fold.append([classifier.score(test.features, test.labels) for classifier in fitted])
    accuracies, spreads = np.mean(by_fold, axis=0), np.std(by_fold, axis=0)
    results = [
        {"settings": settings, "accuracy": float(accuracy), "spread": float(spread)}
        for settings, accuracy, spread in zip(tried, accuracies, spreads, strict=True)
    ]
    return candidates[int(accuracies.argmax())], results


def _subsample(examples: Examples, count: int, seed: int) -> Examples:
    """At most `count` examples, with each class in its share of the whole."""
    labels, sample = examples.labels, examples
    if count < len(labels):
        every = np.arange(len(labels))
        rows = resample(every, replace=False, n_samples=count, random_state=seed, stratify=labels)
        sample = examples.take(rows)
    rarest = min(np.count_nonzero(sample.labels == label) for label in np.unique(labels))
    if rarest < FOLDS or len(sample.labels) < _FEWEST_IMAGES:
        raise InputError(
            f"A {FOLDS}-fold search needs {_FEWEST_IMAGES} images, with {FOLDS} of each class. "
            f"search={count} gives {len(sample.labels)}, with {rarest} of the rarest class. "
            "Raise search=, give more training images, or leave the search out."
        )
    return sample
