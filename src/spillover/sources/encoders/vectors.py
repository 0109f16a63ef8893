"""Embeddings in the cache folder, where any study and any worker finds them."""

from collections.abc import Iterable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from spillover.support.errors import InputError
from spillover.support.storage import cache_folder, key_of, make_in_cache, write_atomically


def file_for(*depends: object) -> Path:
    make_in_cache(folder := cache_folder() / "embeddings")
    return folder / f"{key_of(*depends)}.safetensors"


def save(file: Path, vectors: Tensor) -> None:
    write_atomically(file, safetensors.torch.save({"vectors": vectors.contiguous()}))


def stored(file: Path) -> Tensor | None:
    """None if it is missing or damaged."""
    try:
        return safetensors.torch.load_file(file)["vectors"]
    except (OSError, KeyError, safetensors.SafetensorError):
        return None


def read(files: Iterable[Path]) -> Tensor:
    parts = []
    for file in files:
        if (part := stored(file)) is None:
            raise InputError(
                f"{file} cannot be read. Run the same command again. Workers on other machines "
                "need the same SPILLOVER_CACHE."
            )
        parts.append(part)
    return torch.cat(parts)
