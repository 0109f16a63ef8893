"""Noticing that the user's model answers differently, for a reason that no hash can follow.

It may read the environment, a file or a service. So each command asks it about a few images, and
compares the answers with those that the run folder holds.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillover.data.scanned import ScannedImages
from spillover.models.classifier import Classifier, has_answer, to_images
from spillover.models.non_classes import NO_ANSWER
from spillover.sources.matched import MatchedModel
from spillover.study.store.ledger import row_key
from spillover.study.units.workspace import Workspace
from spillover.support.errors import blaming_the_model
from spillover.support.storage import key_of

Answers = dict[str, Any]

_SCORED, _LABELLED, _BLENDS_OF_EACH = 8, 32, 3
_ROUNDING = 1e-3
_NOISE_LEVELS = 16


def as_it_answers_now(
    model: MatchedModel, images: ScannedImages, workspace: Workspace
) -> tuple[MatchedModel, bool]:
    """The model, under a new fingerprint each time that it changes, and whether it just did."""
    job = key_of("answers", model.record.fingerprint, workspace.sample.shape)
    stored = workspace.ledger.rows(job)
    before, changes = stored.get("answers", {}), stored.get("changes", 0)
    with blaming_the_model():
        (classifier,) = workspace.classifiers((model.name,), model)
        ask = partial(_ask, classifier, images)
        now = ask()
        given = {key: answer for key, answer in now.items() if answer is not None}
        changed = bool(before and given) and _differs(before, now, ask)
    if changed or given.keys() - before.keys():
        changes += changed
        answers = given if changed else given | before
        workspace.ledger.add(job, {"answers": answers, "changes": changes})
    if changes:
        renamed = model.record.but(fingerprint=key_of(model.record.fingerprint, changes))
        model = replace(model, record=renamed)
    return model, changed


def _ask(classifier: Classifier, images: ScannedImages) -> Answers:
    """None stands for no answer."""
    keys, pixels = _with_noisy_copies(images.take(np.arange(min(_SCORED, len(images)))))
    scores = classifier.logits(to_images(pixels)).cpu()
    answered = has_answer(scores)
    if not answered.any() or len(scores[answered].unique()) > min(int(answered.sum()) + 1, _SCORED):
        rows = zip(keys, scores.nan_to_num().tolist(), answered, strict=True)
        return {key: row if given else None for key, row, given in rows}

    # Labels hide a small change, except near a boundary, where blends of two images lie.
    first = images.take(np.arange(min(_LABELLED, len(images))))
    steps = product(range(len(first)), range(_BLENDS_OF_EACH + 1))
    one, other = np.array([(row, row - back) for row, back in steps if back <= row]).T
    clean = first.set.read()
    blends = ((clean[one].astype(np.uint16) + clean[other]) // 2).astype(np.uint8)
    keys += [row_key(first.digests[a], first.digests[b]) for a, b in zip(one, other, strict=True)]
    labels = zip(keys, classifier.predict(np.concatenate([pixels, blends])), strict=True)
    return {key: None if label == NO_ANSWER else int(label) for key, label in labels}


def _with_noisy_copies(images: ScannedImages) -> tuple[list[str], NDArray[np.uint8]]:
    """A filter or a detector can change, and leave the answers to clean images as they were."""
    clean = images.set.read()
    signs = np.random.default_rng(0).choice([-1, 1], (*clean.shape[1:3], 1))
    noisy = (clean + _NOISE_LEVELS * signs).clip(0, 255).astype(np.uint8)
    keys = [*images.digests, *(row_key(digest, "noisy") for digest in images.digests)]
    return keys, np.concatenate([clean, noisy])


def _differs(before: Answers, now: Answers, ask: Callable[[], Answers]) -> bool:
    """By more than rounding, and by more than a random model differs from itself."""
    if not before.keys() & now.keys():
        return True
    distance = _distance(before, now)
    return distance > 0 and distance > 2 * _distance(now, ask())


def _distance(first: Answers, second: Answers) -> float:
    pairs = [(first[key], second[key]) for key in first.keys() & second.keys()]
    return float(np.mean([_gap(*pair) for pair in pairs])) if pairs else 0.0


def _gap(first: Any, second: Any) -> float:
    if not (isinstance(first, list) and isinstance(second, list)) or len(first) != len(second):
        return float(first != second)
    sizes = np.abs(first) + np.median(np.abs(first)) + np.finfo(np.float32).tiny
    shares = np.abs(np.subtract(first, second)) / sizes
    return float(shares[shares > _ROUNDING].sum())
