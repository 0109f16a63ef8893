"""A library's own preparation of images for a model, as plain data that can be stored."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self, cast

import numpy as np
import timm
import torchvision
from numpy.typing import NDArray
from PIL import Image

from spillover.support.errors import InputError, describe, import_extra

Transform = Callable[[Image.Image], Any]


@dataclass(frozen=True)
class Processor:
    library: Literal["transformers", "timm", "torchvision"]
    name: str
    """The processor's class in transformers, else the model's name."""
    settings: str = "{}"
    """As JSON."""
    grey: bool = False
    """Whether the model takes one channel. Each of an image's three is then processed alone."""

    @classmethod
    def of_transformers(cls, processor: Any, grey: bool = False) -> Self:
        return cls("transformers", type(processor).__name__, processor.to_json_string(), grey)

    @classmethod
    def of_timm(cls, name: str, pretrained_cfg: dict[str, Any]) -> Self:
        return cls("timm", name, json.dumps(timm.data.resolve_data_config(pretrained_cfg)))

    def process(self, pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
        """What the model is given for an H×W×3 image, as 3×h×w."""
        parts = pixels.transpose(2, 0, 1) if self.grey else [pixels]
        try:
            results = [np.asarray(_built(self)(Image.fromarray(part))) for part in parts]
            values = np.concatenate(results).astype(np.float64)
        except InputError:
            raise
        except Exception as error:
            raise self.unusable(f"it fails on a test image: {describe(error)[:200]}") from error
        if values.ndim != 3 or len(values) != 3:
            raise self.unusable(
                f"it gives the shape {results[0].shape}, which the model does not take"
            )
        return values

    def unusable(self, cause: str) -> InputError:
        return InputError(
            f"Spillover cannot follow the image processor {self.name}: {cause}. Call the processor "
            "and the model in a function of your own, and name that as file.py:name."
        )


@lru_cache(maxsize=16)
def _built(processor: Processor) -> Transform:
    settings = json.loads(processor.settings)
    if processor.library == "timm":
        return cast(Transform, timm.data.create_transform(**settings))
    if processor.library == "torchvision":
        weights = torchvision.models.get_model_weights(processor.name).DEFAULT
        return cast(Transform, weights.transforms())
    transformers = import_extra("transformers", "hf")
    kind = getattr(transformers, processor.name)
    # The name may come from a stored folder, which must not choose what is called.
    if not issubclass(kind, transformers.ImageProcessingMixin):
        raise processor.unusable("it is not an image processor")
    own = kind.from_dict(settings)
    return lambda image: own([image], return_tensors="pt")["pixel_values"][0]
