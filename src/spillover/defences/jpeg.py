"""JPEG compression with a real codec."""

from dataclasses import dataclass
from io import BytesIO
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import Field

from spillover.data.decoding.pixels import WORTH_A_THREAD
from spillover.defences.base import Filter, Pixels
from spillover.support.process.threads import map_in_threads


@dataclass(frozen=True)
class Jpeg(Filter):
    """Encode as a JPEG file and decode again.

    Baseline JPEG with 4:2:0 chroma subsampling, at libjpeg's `quality`.

    Dziugaite, Ghahramani and Roy 2016, "A study of the effect of JPG compression on adversarial
    images".
    """

    quality: Annotated[int, Field(ge=1, le=100)] = 75

    def apply(self, pixels: Pixels) -> Pixels:
        decoded = np.empty(pixels.shape, np.uint8)

        def compress(index: int) -> None:
            file, image = BytesIO(), Image.fromarray(pixels[index])
            image.save(file, "JPEG", quality=self.quality, subsampling="4:2:0")
            decoded[index] = np.asarray(Image.open(file))

        large = pixels[:1].size >= WORTH_A_THREAD
        map_in_threads(compress, range(len(pixels)), at_most=None if large else 1)
        return decoded
