"""Noticing a model whose outputs are independent tags, which the highest score would misread."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from spillover.data.imageset import ImageSet
from spillover.models.outputs import SINGLE_LABEL, multi_label
from spillover.sources.interface import Outputs, Source
from spillover.support.errors import ModelError, blaming_the_model

Tags = NDArray[np.float64]

_IMAGES, _AT_ONCE = 64, 8
# A softmax cannot have two scores above the first level, even when rounded. One-vs-rest scores can,
# but only where a classifier errs.
_ON, _SURELY_ON = 0.55, 0.9
_FEWEST_IMAGES, _FEWEST_WITH_A_TAG = 2, 4
# Some tag is off somewhere. Cosine similarities may all be high.
_OFF = 0.25
_MOSTLY = 0.75


def check_single_label(name: str, source: Source, images: ImageSet) -> None:
    """`images` are clean, and have the study's size."""
    if source.is_single_label:
        return
    # A model that fails is reported when it is scored.
    with suppress(ModelError), blaming_the_model():
        model, images = source.load(), images.head(_IMAGES)
        model.check_output(images)
        for score in model.raw_outputs(images):
            scores = _bounded_scores(score, images)
            evidence = evidence_of_tags(scores[np.isfinite(scores).all(1)])
            if evidence and not (images.labelled and _top_is_the_label(scores, images)):
                raise multi_label(name, evidence, SINGLE_LABEL)


def evidence_of_tags(scores: Tags) -> str | None:
    """What shows that these N×K scores in [0, 1] are not of classes that exclude each other."""
    if not len(scores) or scores.min() > _OFF:
        return None
    on, second = scores > _ON, np.sort(scores)[:, -2]
    several = second > _ON
    common = several.mean() >= 1 / 4 or np.mean(second > _SURELY_ON) >= 1 / 10
    # A rare tag that implies another.
    never_alone = np.any((on[several].sum(0) >= _FEWEST_WITH_A_TAG) & ~on[~several].any(0))
    if several.sum() < _FEWEST_IMAGES or not (common or never_alone):
        return None
    return (
        f"its scores lie in [0, 1], as a sigmoid's do, and on {several.sum()} of {len(scores)} "
        "clean images two or more of them are above a half"
    )


def _top_is_the_label(scores: Tags, images: ImageSet) -> bool:
    """As it is for a model that was trained one-vs-rest, or whose logits end in a sigmoid.

    A tag that is none of the data's classes, or a class that another always hides, is not theirs.
    """
    on, is_label = scores > _ON, images.labels[:, None] == np.arange(scores.shape[1])
    found = (on & is_label).sum(0)
    on_top = (on & is_label & (scores > np.sort(scores)[:, -2:-1])).sum(0)
    extra = on[:, images.classes.count :].sum(0) >= _FEWEST_WITH_A_TAG
    hidden = (found >= _FEWEST_WITH_A_TAG) & (on_top == 0)
    return bool(on_top.sum() > _MOSTLY * found.sum() and not extra.any() and not hidden.any())


def _bounded_scores(score: Outputs, images: ImageSet) -> Tags:
    """A row for each image, or none as soon as they are plainly something else."""
    rows = []
    for batch in images.batches(_AT_ONCE):
        rows.append(found := score(batch.read()))
        if found.ndim == 1:
            return np.empty((0, 2))
        found = found[np.isfinite(found).all(1)]
        is_softmax = np.allclose(found.sum(1), 1, atol=1e-4) and np.any(found.max(1) < 0.9)
        if is_softmax or np.any((found < 0) | (found > 1)):
            return np.empty((0, 2))
    return np.concatenate(rows)
