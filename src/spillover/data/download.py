"""CIFAR-10 by name: fetched once, checked, and kept in the cache folder."""

import hashlib
import os
import shutil
import tarfile
import tempfile
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.request import urlopen

from spillover.support.errors import InputError, describe
from spillover.support.progress import Progress
from spillover.support.storage import atomic, cache_folder, make_in_cache

_ADDRESS = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
_SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
_BYTES = 170_052_171
_FILES = {*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", "batches.meta.txt"}
_PATIENCE_SECONDS = 60
_FIX = (
    "Try again, set SPILLOVER_CIFAR10_URL to a mirror of cifar-10-binary.tar.gz, or unpack that "
    "file yourself and give its folder."
)


def cifar10_folder() -> Path:
    """The folder of CIFAR-10's binary batches, downloaded first if any is missing."""
    folder = cache_folder() / "data" / "cifar10"
    if not all((folder / name).is_file() for name in _FILES):
        make_in_cache(folder)
        with tempfile.TemporaryFile(dir=folder) as archive:
            _download(os.environ.get("SPILLOVER_CIFAR10_URL") or _ADDRESS, archive)
            archive.seek(0)
            _unpack(archive, folder)
    return folder


def _download(address: str, archive: IO[bytes]) -> None:
    checksum = hashlib.sha256()
    try:
        with (
            urlopen(address, timeout=_PATIENCE_SECONDS) as response,
            Progress().bar("Downloading CIFAR-10", _BYTES) as advance,
        ):
            while archive.tell() <= _BYTES and (block := response.read(1 << 20)):
                checksum.update(block)
                advance(archive.write(block))
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"CIFAR-10 cannot be downloaded ({describe(error)}). {_FIX}") from error
    if checksum.hexdigest() != _SHA256:
        raise InputError(
            f"The download of CIFAR-10 has the wrong checksum, so it was discarded. {_FIX}"
        )


def _unpack(archive: IO[bytes], folder: Path) -> None:
    with tarfile.open(fileobj=archive, mode="r|gz") as members:
        for member in members:
            name = PurePosixPath(member.name).name
            if name in _FILES and (content := members.extractfile(member)):
                with atomic(folder / name) as partial, partial.open("wb") as file:
                    shutil.copyfileobj(content, file)
