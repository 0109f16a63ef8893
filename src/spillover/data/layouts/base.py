"""What a layout is."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from spillover.data.files import entries
from spillover.data.imageset import ImageSet

_LONGEST_LINE = 1_000_000


@dataclass(frozen=True)
class Layout:
    """Data that is known by one file for each split, which holds or lists the images."""

    recognises: Callable[[Path], bool]
    """Judges by the file's name and first lines, and raises nothing for other content."""
    read: Callable[[Path, int | None], ImageSet]
    """Takes the file and the number of the first class, if the user gave that."""
    subfolder: str | None = None
    """Where else the file may lie in the unpacked data."""
    holds_pixels: bool = False
    """If so, image files in the same folder come first."""

    def among(self, files: list[Path], folder: Path) -> list[Path]:
        """This layout's files, of those in `folder` and in its subfolder."""
        if self.subfolder and (folder / self.subfolder).is_dir():
            files = files + entries(folder / self.subfolder)
        return [file for file in files if self.recognises(file)]


def above(path: Path) -> Path:
    """The folder above the one that holds `path`, even if that is the current one."""
    return Path(os.path.normpath(path.parent / ".."))


def first_lines(path: Path, count: int) -> list[str]:
    """So many lines, empty ones where there are no more. Enough to recognise a file by."""
    if not path.is_file():
        return [""] * count
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return [file.readline(_LONGEST_LINE).strip() for _ in range(count)]
