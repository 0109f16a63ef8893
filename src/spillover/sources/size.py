"""The size at which images meet a model."""

import math
from collections.abc import Collection

from torch import Tensor

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.models.classifier import to_images, to_pixels
from spillover.models.network import Size, resize, size_of
from spillover.sources.interface import Source
from spillover.support.errors import InputError, ModelError, blaming_the_model

_USUAL_SIDES = (224, 32, 28, 64, 128, 256, 299, 96, 48, 16, 8, 100, 112, 150, 160, 180, 227, 384)
_LARGEST_OWN_SIZE = 1.5
_MOST_PIXELS = 4096 * 4096


def failure_at_size(
    name: str, source: Source, error: ModelError, classes: Classes, sample: Tensor
) -> InputError:
    height, width = size_of(sample)
    advice = size_advice(source, classes, sample)
    return InputError(f"{name} fails on a {height}×{width} image ({error}).{advice}")


def size_advice(source: Source, classes: Classes, sample: Tensor) -> str:
    """A sentence with a leading space, or nothing if no other size mends the failure."""
    try:
        with blaming_the_model():
            model = source.load()
    except (InputError, ModelError):
        return ""

    def works_at(size: Size) -> bool:
        image = resize(sample, size)
        try:
            model.classifier(classes, image).predict(to_pixels(image))
        except (Exception, SystemExit):
            return False
        return True

    if works_at(size_of(sample)):
        return ""
    side = next((side for side in _USUAL_SIDES if works_at((side, side))), None)
    return f" It works on {side}×{side} images: give its size with --size." if side else ""


def choose_size(
    asked: int | Size | None, own_sizes: Collection[Size], model_size: Size | None
) -> Size:
    """The size at which ε applies: the images' own where that is sensible, else the model's."""
    if asked:
        return (asked, asked) if isinstance(asked, int) else asked
    if len(own_sizes) == 1:
        (own,) = own_sizes
        if model_size is None and math.prod(own) > _MOST_PIXELS:
            raise InputError(
                f"The images are {own[0]:,}×{own[1]:,}, above the limit of {_MOST_PIXELS:,} pixels "
                "for an attack, and the first model has no input size of its own. Give the size "
                "that it takes with --size."
            )
        if model_size is None or max(own) <= _LARGEST_OWN_SIZE * max(model_size):
            return own
    if model_size is None:
        raise InputError(
            "The images differ in size, and the first model has no input size of its own. "
            "Choose one with --size."
        )
    return model_size


def size_past_limit(data: ImageSet) -> set[Size]:
    """The first image's size if it is too large to attack, to refuse before reading the rest."""
    return {scan.size for scan in data.take([0]).scan() if math.prod(scan.size) > _MOST_PIXELS}


def sample_of(images: ImageSet, size: Size) -> Tensor:
    """The first image at `size`, for trying models on."""
    return to_images(images.take([0]).resized(size).read()).contiguous()


def size_for(source: Source, asked: int | Size | None, own_sizes: Collection[Size]) -> Size:
    """The size at which to use images with this model, which is loaded only if that matters."""
    return choose_size(asked, own_sizes, None if asked else source.input_size())
