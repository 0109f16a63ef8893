"""Whether a model that failed would work on images of another size."""

import torch
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.errors import InputError, ModelError, blaming_the_model
from spillover.models.classifier import to_pixels
from spillover.models.network import Size, frozen_copy, resize, size_of
from spillover.study.sources import NamedPipeline, Source, as_classifier, load

_USUAL_SIDES = (224, 32, 28, 64, 128, 256, 299, 96, 48, 16, 8, 100, 112, 150, 160, 180, 227, 384)


def size_advice(source: Source, classes: Classes, sample: Tensor) -> str:
    """A sentence with a leading space, or nothing if no other size mends the failure."""
    if isinstance(source, NamedPipeline):
        return ""
    try:
        with blaming_the_model():
            model = load(source)
    except (InputError, ModelError):
        return ""

    @torch.no_grad()
    def works_at(size: Size) -> bool:
        image = resize(sample, size)
        try:
            if isinstance(model, nn.Module):
                frozen_copy(model, image)(image)
            else:
                as_classifier(model, classes, image, None).predict(to_pixels(image))
        except (Exception, SystemExit):
            return False
        return True

    if works_at(size_of(sample)):
        return ""
    side = next((side for side in _USUAL_SIDES if works_at((side, side))), None)
    return f" It works on {side}×{side} images: give its size with --size." if side else ""
