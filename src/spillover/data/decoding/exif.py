"""Opening photos and turning them upright, however sloppy their other EXIF tags are."""

import struct
from contextlib import suppress
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

_START = b"Exif\0\0"
_ORIENTATION, _SHORT, _ENTRY_BYTES = ExifTags.Base.Orientation, 3, 12
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_past_exif(jpeg: bytes) -> Image.Image:
    """Pillow reads the resolution as it opens a JPEG, and gives up if that tag is empty."""
    image = Image.open(BytesIO(jpeg.replace(_START, bytes(len(_START)), 1)), formats=["JPEG"])
    image.info["exif"] = jpeg.partition(_START)[2]
    return image


def upright(pixels: NDArray[np.uint8], image: Image.Image) -> NDArray[np.uint8]:
    """The pixels of a loaded image, turned as its orientation says, if that can be read."""
    turn = _TURNS.get(_orientation(image))
    return pixels if turn is None else np.asarray(Image.fromarray(pixels).transpose(turn))


def _orientation(image: Image.Image) -> int:
    # Pillow drops the tags that follow a damaged one, so the usual place is looked at directly.
    with suppress(struct.error, TypeError):
        exif = image.info.get("exif", b"").removeprefix(_START)
        order = "<" if exif.startswith(b"II") else ">"
        (table,) = struct.unpack_from(order + "I", exif, 4)
        for entry in range(struct.unpack_from(order + "H", exif, table)[0]):
            place = table + 2 + entry * _ENTRY_BYTES
            tag, kind, _, value = struct.unpack_from(order + "HHIH", exif, place)
            if (tag, kind) == (_ORIENTATION, _SHORT):
                return int(value)
    try:
        return int(image.getexif().get(_ORIENTATION, 1))
    except Exception:  # Damaged tags raise many types.
        return 1
