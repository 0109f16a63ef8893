"""The NIPS 2017 images by name. Each is fetched when it is first read."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spillover.data.imageset import ImageSet
from spillover.data.named.download import Download
from spillover.data.readers.rows import read_rows
from spillover.data.readers.tables import labels_of
from spillover.data.splits import Split
from spillover.data.stores import Decoded, FileStore
from spillover.support.progress import background_progress
from spillover.support.storage import cache_folder
from spillover.support.wording import counted

_ADDRESS = (
    "https://raw.githubusercontent.com/ZhengyuZhao/Targeted-Transfer/"
    "2e0b6d0b581a14bc43836f69b04dc431cabcd05f/dataset"
)
_TABLE = "images.csv"
_MOST_BYTES = 4_000_000
_AT_ONCE = 8
_RETRIES = 2
_FIX = (
    "Try again, which fetches only what is missing. Or set SPILLOVER_NIPS2017_URL to a mirror, or "
    "give a folder that holds images.csv and images/."
)
_CREDIT = (
    "The photos are from Google Brain's development set for the NIPS 2017 adversarial competition, "
    "under CC BY 2.0. Its images.csv names each photo's author."
)


def read_nips2017(_split: Split, label_base: int | None) -> ImageSet:
    """The set has no splits. Only its table is fetched now."""
    if not _is_whole(_TABLE):
        background_progress().say(f"Downloading the NIPS 2017 set into {_folder()}. {_CREDIT}")
        _fetch(_TABLE)
    rows, _ = read_rows(table := _folder() / _TABLE)
    labelling = labels_of(table, rows, 1 if label_base is None else label_base)
    store = _Photos([f"images/{row.file}.png" for row in rows])
    return ImageSet(str(table), [row.file for row in rows], *labelling, store, credit=_CREDIT)


@dataclass(frozen=True)
class _Photos:
    """Holds no path, so a worker on another machine uses its own cache."""

    names: Sequence[str]

    def take(self, indices: NDArray[np.int64]) -> "_Photos":
        return _Photos([self.names[index] for index in indices])

    def decoded(self) -> Decoded:
        missing = [name for name in dict.fromkeys(self.names) if not _is_whole(name)]
        if missing:
            background_progress().say(f"Downloading {counted(len(missing), 'NIPS 2017 image')}...")
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                list(pool.map(_fetch, missing))
        return FileStore([str(_folder() / name) for name in self.names]).decoded()


def _folder() -> Path:
    return cache_folder() / "data" / "nips2017"


@cache
def _hashes() -> dict[str, str]:
    lines = files(__package__).joinpath("nips2017.sha256").read_text().splitlines()
    return {name: sha256 for sha256, name in map(str.split, lines)}


def _is_whole(name: str) -> bool:
    file = _folder() / name
    return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == _hashes()[name]


def _fetch(name: str) -> None:
    mirror = os.environ.get("SPILLOVER_NIPS2017_URL") or _ADDRESS
    address, title = f"{mirror.rstrip('/')}/{name}", f"nips2017/{name}"
    Download(title, address, _hashes()[name], _MOST_BYTES, _FIX, _RETRIES).save(_folder() / name)
