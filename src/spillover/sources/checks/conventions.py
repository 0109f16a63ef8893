"""Noticing a model file that was named without the scaling that it was trained with.

Such a model is still far above chance, so only trying the usual conventions shows the fault.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from spillover.data.imageset import ImageSet
from spillover.models.classifier import to_images
from spillover.sources.interface import Source
from spillover.sources.matched import MatchedModel
from spillover.support.errors import InputError, ModelError, blaming_the_model
from spillover.support.significance import leads

Flags = NDArray[np.bool_]

_IMAGES, _AT_ONCE = 128, 32
# Few images cannot reach the strict level, so there a large lead makes up for it.
_STRICT_LEVEL, _LOOSE_LEVEL, _LARGE_LEAD = 0.01, 0.05, 0.2


def check_convention(model: MatchedModel, images: ImageSet) -> None:
    """`images` are clean and labelled, and have the study's size."""
    if model.record.kind == "network" or not (conventions := model.source.conventions()):
        return
    images = images.head(_IMAGES)
    # It stays loaded, so that the others can share what it has read.
    as_it_is = _judge(model, model.source)
    right = as_it_is(images)
    others = conventions.others.items()
    gains = {spec: _clear_lead(_judge(model, source), images, right) for spec, source in others}
    if lead := gains[best := max(gains, key=gains.__getitem__)]:
        raise InputError(
            f"{model.name} gets {right.sum()} of {len(images)} clean images right as it is, and "
            f"{right.sum() + lead} with another of the usual conventions for its input. Name it as "
            f"{best} or with the exact scale, mean and channel order that it was trained with. To "
            f"keep its input as it is, name it as {conventions.as_it_is}"
        )


def is_clear(wins: int, losses: int, images: int) -> bool:
    """Whether one convention's lead over another is more than chance."""
    level = _LOOSE_LEVEL if wins - losses >= _LARGE_LEAD * images else _STRICT_LEVEL
    return leads(wins, losses, level)


def _clear_lead(judge: Callable[[ImageSet], Flags], images: ImageSet, right: Flags) -> int:
    """How many more images are judged right, or 0 if that could be chance.

    The misses come first: for a sound file they are few, and settle the matter.
    """
    clear = partial(is_clear, images=len(images))
    if not clear(int(np.sum(~right)), 0):
        return 0
    wins, losses = int(judge(images.take(~right)).sum()), 0
    for batch in images.take(right).batches(_AT_ONCE):
        if clear(wins, losses):
            losses += int(np.sum(~judge(batch)))
    return wins - losses if clear(wins, losses) else 0


def _judge(model: MatchedModel, source: Source) -> Callable[[ImageSet], Flags]:
    """Tells which images the file gets right. Where it fails, it gets none."""
    opened = cache(source.load)

    def judge(images: ImageSet) -> Flags:
        classes, pixels = images.classes, images.read()
        try:
            with blaming_the_model():
                answers = opened().classifier(classes, to_images(pixels[:1])).predict(pixels)
        except (InputError, ModelError):
            return np.zeros(len(images), bool)
        return np.equal(model.in_data_classes(answers, numbered=not classes.names), images.labels)

    return judge
