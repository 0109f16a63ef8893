"""Fitting a HOG pipeline, with the search and the extra copies that it asks for."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from spillover.attacks.crafting import craft
from spillover.classical.examples import Arrays, Examples
from spillover.classical.pipelines import HogLinearSvm, HogPipeline, Searchable
from spillover.classical.search import FOLDS, grid_search
from spillover.data.imageset import ImageSet
from spillover.data.scanned import ScannedImages
from spillover.models.classifier import to_images, to_pixels
from spillover.models.training.folder import ModelCard
from spillover.support.randomness import Draws
from spillover.threats.budgets import spell_eps

Batches = Iterator[NDArray[np.uint8]]
_PIXELS_AT_ONCE = 2**22
# The features of the last HOG settings, for as long as their study holds its training images.
_last_examples: WeakKeyDictionary[ImageSet, tuple[str, Examples]] = WeakKeyDictionary()


def fit_pipeline(
    name: str, pipeline: HogPipeline, train: ScannedImages, device: str | None
) -> tuple[ModelCard, Arrays]:
    """Search on the clean images, add the copies that the pipeline asks for, and fit."""
    images = train.set
    assert images.size is not None
    pipeline.check(images.size, len(images))
    examples = _clean_examples(pipeline, train)
    story, choice = f"fitted on {len(images):,} images", ""
    candidates: list[dict[str, Any]] = []
    if isinstance(pipeline, Searchable) and (sample := pipeline.search):
        pipeline, candidates = grid_search(pipeline, examples)
        choice = (
            f", with {pipeline.searched}={getattr(pipeline, pipeline.searched):g} chosen by "
            f"{FOLDS}-fold cross-validation on {min(sample, len(images)):,} images"
        )
    if eps := pipeline.noise:
        examples += pipeline.examples(_noisy(train, eps, pipeline.seed), images.labels)
        story += f" and their copies under noise of {spell_eps(eps, 'linf')}"
    if eps := pipeline.adversarial:
        twinned = (
            pipeline if pipeline.has_gradients else HogLinearSvm(**pipeline.hog().get_params())
        )
        twin = twinned.differentiable(twinned.fit_examples(examples), images.size)
        attacked = _attacked(train, twin, eps, pipeline.seed, device)
        examples += pipeline.examples(attacked, images.labels)
        story += f" and their copies under one round of PGD at {spell_eps(eps, 'linf')}"
    card = ModelCard(
        kind="hog",
        architecture=name,
        settings=asdict(pipeline),
        input_size=images.size,
        classes=images.classes,
        training=story + choice,
        search=candidates,
    )
    return card, pipeline.fit_examples(examples)


def _clean_examples(pipeline: HogPipeline, train: ScannedImages) -> Examples:
    """Pipelines that follow each other with the same HOG settings share features and PCA."""
    images, settings = train.set, repr(pipeline.hog())
    if images not in _last_examples or _last_examples[images][0] != settings:
        _last_examples.pop(images, None)  # Free the old features before making the new.
        batches = (batch.set.read() for batch in _batches(train))
        _last_examples[images] = settings, pipeline.examples(batches, images.labels)
    return _last_examples[images][1]


def release_features() -> None:
    _last_examples.clear()


def _batches(train: ScannedImages) -> Iterator[ScannedImages]:
    assert train.set.size is not None
    step = max(1, _PIXELS_AT_ONCE // (train.set.size[0] * train.set.size[1]))
    for start in range(0, len(train), step):
        yield train.take(np.arange(start, min(start + step, len(train))))


# Both kinds of copy key their draws on content hashes. A cached fit then depends on no file's name,
# and never holds the very noise that a study's control, keyed on ids, goes on to score.
def _noisy(train: ScannedImages, eps: float, seed: int) -> Batches:
    for batch in _batches(train):
        images = to_images(batch.set.read())
        signs = Draws.for_images(seed, batch.digests).fork("noise").signs(*images.shape[1:])
        yield to_pixels(images + eps * signs)


def _attacked(
    train: ScannedImages, twin: torch.nn.Module, eps: float, seed: int, device: str | None
) -> Batches:
    for batch in _batches(train):
        pixels, labels = np.moveaxis(batch.set.read(), 3, 1), batch.set.labels
        crafted = craft(
            twin, pixels, labels, "pgd", eps=eps, seed=seed, ids=batch.digests, device=device
        )
        yield np.moveaxis(crafted, 1, 3)
