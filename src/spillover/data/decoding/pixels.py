"""The one place where image files become 8-bit RGB pixels, and where pixels are resized."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from spillover.data.decoding.depth import DeepImage, UnclearRange, is_deep, usual_white
from spillover.data.decoding.exif import open_past_exif, upright
from spillover.support.errors import InputError, describe
from spillover.support.process.threads import stream_in_threads

MOST_PIXELS = 80_000_000
File = str | Path | bytes
"""A path, or the content."""

# Pillow knows more formats, but hands some, such as PostScript, to a program that runs them.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_TOO_LARGE = Image.DecompressionBombError, Image.DecompressionBombWarning
# Below this many values, handing an image to a thread costs more than decoding it.
WORTH_A_THREAD = 3 * 128 * 128
_JPEG_START = b"\xff\xd8\xff"
FILES_TRIED = 16
# An image that would cover this many times the size is so thin that only its middle is enlarged.
_MOST_ENLARGED = 32
_OR_MOVE = "or move it out of the data."


def decode(file: File, name: str, white: int | None = None) -> NDArray[np.uint8]:
    """An image file as upright H×W×3 pixels. Messages call it `name`. See `as_rgb` for `white`."""
    with opened(file, name) as image:
        return upright(as_rgb(image, white), image)


def decode_all(
    files: Iterable[tuple[File, str]], white: int | None = None
) -> Iterator[NDArray[np.uint8]]:
    """Each named file's pixels, in order. After a large image, several are decoded at a time."""
    waiting = iter(files)
    for file in waiting:
        yield (pixels := decode(*file, white))
        if pixels.size >= WORTH_A_THREAD:
            yield from stream_in_threads(lambda file: decode(*file, white), waiting)


def white_of(files: Sequence[File]) -> int | None:
    """What stands for white in the files of more than 8 bits, judging by a few from all over."""

    def sample() -> Iterator[DeepImage]:
        for row in rows_to_try(len(files)):
            # A bad file is named when its turn comes.
            with suppress(InputError), opened(files[row], "") as image:
                if is_deep(image):
                    yield DeepImage.of(image)

    return usual_white(sample())


def rows_to_try(count: int) -> range:
    # An odd step meets both of two kinds that alternate.
    return range(0, count, count // FILES_TRIED | 1)


@contextmanager
def opened(file: File, name: str) -> Iterator[Image.Image]:
    """An image that is not decoded yet. Whatever fails in the block is blamed on the file."""
    try:
        with _open(file) as image:
            yield image
    except _TOO_LARGE:
        raise InputError(
            f"{name} has more than the limit of {MOST_PIXELS:,} pixels. Scale it down, {_OR_MOVE}"
        ) from None
    except FileNotFoundError:
        raise InputError(f"{name} is missing. Restore it, or leave it out of the data.") from None
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is corrupt, or is in none of the formats {', '.join(_FORMATS)}. Save it again "
            f"as PNG or JPEG, {_OR_MOVE}"
        ) from None
    except UnclearRange as error:
        raise error.about(name) from None
    except Exception as error:  # Pillow's decoders raise many types for damaged files.
        raise InputError(
            f"{name} cannot be read as an image ({describe(error)}). Copy it again, {_OR_MOVE}"
        ) from error


def starts_like_an_image(path: Path) -> bool:
    try:
        _open(path).close()
    except Exception as error:
        return isinstance(error, _TOO_LARGE)
    return True


def fit(pixels: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Resize bilinearly to just cover `size`, then crop the centre. Rounds as torchvision does."""
    (rows, columns), (height, width) = pixels.shape[:2], size
    if (rows, columns) == size:
        return pixels
    cover = max(width, columns * height // rows), max(height, rows * width // columns)
    left, top = round((cover[0] - width) / 2), round((cover[1] - height) / 2)
    if cover[0] * cover[1] <= max(rows * columns, _MOST_ENLARGED * height * width):
        image = Image.fromarray(pixels).resize(cover, Image.Resampling.BILINEAR)
        return np.asarray(image.crop((left, top, left + width, top + height)))
    across, x0, x1 = _shown(left, width, columns / cover[0], columns)
    down, y0, y1 = _shown(top, height, rows / cover[1], rows)
    middle = Image.fromarray(pixels[down, across])
    return np.asarray(middle.resize((width, height), Image.Resampling.BILINEAR, (x0, y0, x1, y1)))


def _shown(start: int, length: int, scale: float, total: int) -> tuple[slice, float, float]:
    """Along one side: the pixels that a crop of an enlargement draws on, and its place in them."""
    first, last = start * scale, min((start + length) * scale, total)
    skipped = max(int(first) - 1, 0)
    return slice(skipped, int(last) + 2), first - skipped, last - skipped


def _open(file: File) -> Image.Image:
    """Read only the header, which is enough to refuse an image that is too large."""
    image: Image.Image
    try:
        image = Image.open(BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS)
    except UnidentifiedImageError:
        with BytesIO(file) if isinstance(file, bytes) else Path(file).open("rb") as content:
            if content.read(len(_JPEG_START)) != _JPEG_START:
                raise
            image = open_past_exif(_JPEG_START + content.read())
    if image.width * image.height > MOST_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def as_rgb(image: Image.Image, white: int | None = None) -> NDArray[np.uint8]:
    """`white` is the usual one in the image's data, in case it has more than 8 bits and is dark."""
    if is_deep(image):
        image = Image.fromarray(DeepImage.of(image).levels(white))
    elif image.mode == "P":
        # Going straight to RGB warns if the palette has transparency.
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def is_grey(pixels: NDArray[Any]) -> bool:
    return all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))
