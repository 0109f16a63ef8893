"""Content hashes, files that appear whole or not at all, and the cache folder."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from spillover.support.errors import InputError

PARTIAL_SUFFIX = ".partial"
ANSWERS_FOLDER = "answers"
"""Of services, in a run folder. It may be there before the manifest is."""


def digest(*buffers: Any) -> str:
    """A hash of bytes or of contiguous arrays."""
    hasher = xxhash.xxh3_128()
    for buffer in buffers:
        hasher.update(buffer)
    return hasher.hexdigest()


def key_of(*values: Any) -> str:
    """A hash of plain values and of objects whose `repr` is complete, such as dataclasses."""
    return digest(json.dumps(values, sort_keys=True, default=repr).encode())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_partial_files(folder: Path) -> None:
    """Clear away what a killed process left half written. The caller holds the folder's lock."""
    for file in folder.rglob(f".*{PARTIAL_SUFFIX}"):
        file.unlink(missing_ok=True)


def cache_folder() -> Path:
    """Where fitted and fine-tuned models are kept between studies."""
    chosen = os.environ.get("SPILLOVER_CACHE") or platformdirs.user_cache_dir("spillover")
    return Path(chosen).expanduser().absolute()


def make_in_cache(folder: Path) -> None:
    """Make a folder of the cache, and see that it takes files before any work is spent on them."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"The cache {cache_folder()} cannot be written ({error.strerror}). Set the environment "
            "variable SPILLOVER_CACHE to a folder that can."
        ) from error
