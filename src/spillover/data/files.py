"""Which files in a folder are images, and the ids that their names give them."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from spillover.data.decoding.pixels import starts_like_an_image
from spillover.support.storage import digest

# The second list cannot be decoded. It is here so that such images are refused, not skipped.
_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
} | {
    *(".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm", ".psd", ".tga"),
    *(".svg", ".eps", ".exr"),
}
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir"}


def entries(folder: Path) -> list[Path]:
    """A folder's content in sorted order, without what is hidden or left by the system."""
    paths = sorted(folder.iterdir(), key=lambda path: readable(path.name))
    return [path for path in paths if path.name[0] != "." and path.name not in _SYSTEM_FOLDERS]


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _SUFFIXES


def is_image(path: Path) -> bool:
    if has_image_suffix(path.name):
        return not path.is_dir()
    return path.is_file() and starts_like_an_image(path)


def images_under(folder: Path) -> Iterator[Path]:
    for path in entries(folder):
        if is_image(path):
            yield path
        elif path.is_dir():
            yield from images_under(path)


def readable(name: str) -> str:
    """A file's name as valid text, the same on systems that store accents differently."""
    return unicodedata.normalize("NFC", _encoded(name).decode(errors="replace"))


def caseless(name: str) -> str:
    """What two names share if a person or some file system would take them for the same."""
    return unicodedata.normalize("NFKC", readable(name)).casefold()


def ids_of(names: Sequence[str]) -> list[str]:
    """An id for each distinct relative path: without its extension, unless that would clash."""
    inside = [name.rpartition("../")[2] if name.startswith("../") else name for name in names]
    ids = [name.rpartition(".")[0] if has_image_suffix(name) else name for name in inside]
    for index in clashes(ids):
        ids[index] = inside[index]
    for index in clashes(ids):
        ids[index] += "-" + digest(_encoded(names[index]))[:8]
    return [readable(name) for name in ids]


def clashes(names: Sequence[str]) -> list[int]:
    """The positions of the names that could not all be files in one folder."""
    keys = [caseless(name) for name in names]
    counts = Counter(keys)
    return [index for index, key in enumerate(keys) if counts[key] > 1]


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
