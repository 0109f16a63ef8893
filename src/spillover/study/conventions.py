"""Noticing a model file that was named without the scaling that it was trained with.

Such a model is still far above chance, so only trying the usual conventions shows the fault.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from spillover.data.imageset import ImageSet
from spillover.errors import InputError, ModelError, blaming_the_model
from spillover.models.files import ModelFile
from spillover.models.onnx import OnnxModel, OnnxSettings
from spillover.models.targets import FunctionClassifier
from spillover.specs import configure, split_settings
from spillover.study.models import StudyModel
from spillover.study.sources import as_black_box, load

Flags = NDArray[np.bool_]

_IMAGENET = "mean=0.485/0.456/0.406,std=0.229/0.224/0.225"
# The most common come first, and win ties.
_FOR_COLOUR = (
    _IMAGENET,
    "mean=0.5,std=0.5",
    "scale=255",
    "scale=255,mean=103.939/116.779/123.68,bgr=true",
    "scale=255,mean=123.68/116.779/103.939",
    "bgr=true",
    f"{_IMAGENET},bgr=true",
    "mean=0.5,std=0.5,bgr=true",
    "scale=255,bgr=true",
)
_FOR_GREY = ("mean=0.5,std=0.5", "scale=255", "mean=0.1307,std=0.3081")
_SCALING = ("scale", "mean", "std", "bgr")
_IMAGES, _AT_ONCE = 128, 32
# Few images cannot reach the strict level, so there a large lead makes up for it.
_STRICT_LEVEL, _LOOSE_LEVEL, _LARGE_LEAD = 0.01, 0.05, 0.2


def check_convention(model: StudyModel, images: ImageSet) -> None:
    """`images` are clean and labelled, and have the study's size."""
    file = model.source
    if not isinstance(file, ModelFile) or model.record.kind == "network":
        return
    if any(getattr(file.settings, name, None) is not None for name in _SCALING):
        return
    images = images.head(_IMAGES)
    right = _judge(model, file)(images)
    as_it_is, others = _conventions(file)
    leads = {}
    for spelling in others:
        settings = configure(file.settings, split_settings(f":{spelling}")[1], spelling)
        judge = _judge(model, replace(file, settings=settings))
        leads[spelling] = _clear_lead(judge, images, right)
    if lead := leads[best := max(leads, key=leads.__getitem__)]:
        joint = "," if split_settings(file.spec)[1] else ":"
        raise InputError(
            f"{model.name} gets {right.sum()} of {len(images)} clean images right as it is, and "
            f"{right.sum() + lead} with another of the usual conventions for its input. Name it as "
            f"{file.spec}{joint}{best} or with the exact scale, mean and channel order that it was "
            f"trained with. To keep its input as it is, name it as {file.spec}{joint}{as_it_is}"
        )


def is_clear(wins: int, losses: int, images: int) -> bool:
    """McNemar's exact test, on the images that only one of two conventions gets right."""
    level = _LOOSE_LEVEL if wins - losses >= _LARGE_LEAD * images else _STRICT_LEVEL
    return bool(binom.cdf(losses, wins + losses, 0.5) <= level)


def _conventions(file: ModelFile) -> tuple[str, tuple[str, ...]]:
    """How to spell the file's default, and the others that it might expect."""
    if not isinstance(file.settings, OnnxSettings):
        return "scale=255", ("scale=1",)
    model = OnnxModel(file.path, file.settings)
    if model.scale == 255:
        return "scale=255", ("bgr=true",)
    return "scale=1", _FOR_GREY if model.grey else _FOR_COLOUR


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


def _judge(model: StudyModel, file: ModelFile) -> Callable[[ImageSet], Flags]:
    """Tells which images the file gets right. Where it fails, it gets none."""
    opened = cache(partial(load, file))

    def judge(images: ImageSet) -> Flags:
        assert images.size is not None
        classes, pixels = images.classes, images.read()
        try:
            with blaming_the_model():
                box = as_black_box(opened(), classes)
                answers = FunctionClassifier(box, classes, images.size).predict(pixels)
        except (InputError, ModelError):
            return np.zeros(len(images), bool)
        return np.equal(model.in_data_classes(answers, numbered=not classes.names), images.labels)

    return judge
