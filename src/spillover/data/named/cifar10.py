"""CIFAR-10 by name: fetched once, checked, and unpacked into the cache folder."""

import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from spillover.data.imageset import ImageSet
from spillover.data.named.download import Download
from spillover.data.readers.cifar import batches_of_split, read_cifar
from spillover.data.splits import Split
from spillover.support.progress import background_progress
from spillover.support.storage import atomic, cache_folder, make_in_cache

_ADDRESS = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
_SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
_BYTES = 170_052_171
_FILES = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", "batches.meta.txt"]
_FIX = (
    "Try again, set SPILLOVER_CIFAR10_URL to a mirror of cifar-10-binary.tar.gz, or unpack that "
    "file yourself and give its folder."
)


def read_cifar10(split: Split, label_base: int | None) -> ImageSet:
    folder = cache_folder() / "data" / "cifar10"
    files = [folder / name for name in _FILES]
    if not all(file.is_file() for file in files):
        _download(folder)
    return read_cifar(batches_of_split(files, split), label_base)


def _download(folder: Path) -> None:
    address = os.environ.get("SPILLOVER_CIFAR10_URL") or _ADDRESS
    make_in_cache(folder)
    with TemporaryDirectory(dir=folder) as scratch:
        archive = Path(scratch, "archive")
        with background_progress().bar("Downloading CIFAR-10", _BYTES) as advance:
            Download("CIFAR-10", address, _SHA256, _BYTES, _FIX).save(archive, advance)
        with tarfile.open(archive, "r|gz") as members:
            for member in members:
                name = PurePosixPath(member.name).name
                if name in _FILES and (content := members.extractfile(member)):
                    with atomic(folder / name) as partial, partial.open("wb") as file:
                        shutil.copyfileobj(content, file)
