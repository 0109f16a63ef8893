"""Telling training data from held-out data by the names of files, folders and datasets."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from spillover.support.errors import InputError

Split = Literal["train", "test"]

TRAINING = ("train", "training", "trainval")
_HELD_OUT = ("test", "testing", "val", "valid", "validation", "t10k")
# Data with a single split is used whichever is asked for.
PREFERENCE = {"train": TRAINING + _HELD_OUT, "test": _HELD_OUT + TRAINING}


def dataset_of_split(splits: Mapping[Any, Any], split: Split) -> Any:
    """One dataset of several, such as a `datasets.DatasetDict` holds."""
    by_name = {str(name).lower(): dataset for name, dataset in splits.items()}
    for word in PREFERENCE[split]:
        if word in by_name:
            return by_name[word]
    raise InputError(
        f"The {type(splits).__name__} holds {', '.join(map(str, splits))}, and no split called "
        f"{split}. Give one dataset, or (images, labels)."
    )


def files_of_split(files: list[Path], words: tuple[str, ...]) -> list[Path]:
    """Those whose names have the first of the words that any has. MNIST's test set is t10k."""
    for word in words:
        if chosen := [f for f in files if word in re.findall("t10k|[a-z]+", f.stem.lower())]:
            return chosen
    return []


def folder_of_split(subfolders: list[Path], split: Split) -> Path | None:
    by_name = {folder.name.lower(): folder for folder in subfolders}
    # A train/ with no held-out folder beside it may be a class, next to bus/ and car/.
    has_both = by_name.keys() & TRAINING and by_name.keys() & _HELD_OUT
    if has_both or by_name.keys() <= set(PREFERENCE[split]):
        return next((by_name[word] for word in PREFERENCE[split] if word in by_name), None)
    return None
