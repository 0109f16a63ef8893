"""Recognising what a path holds, and handing it to the reader of that format."""

import os
import re
from pathlib import Path
from typing import Literal

from spillover.data.files import entries, is_image
from spillover.data.folders import read_class_folders
from spillover.data.imageset import ImageSet
from spillover.data.npz import read_npz
from spillover.data.parquet import read_parquet
from spillover.data.rows import looks_like_a_label_table
from spillover.data.tables import TABLE_SUFFIXES, read_table
from spillover.errors import InputError

Split = Literal["train", "test"]

_TRAINING = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation")
# Data with a single split is used whichever is asked for.
_PREFERENCE = {"train": _TRAINING + _HELD_OUT, "test": _HELD_OUT + _TRAINING}


def load_images(
    path: str | Path, *, split: Split = "test", label_base: int | None = None
) -> ImageSet:
    """The labelled images in a file or a folder. Image files are found now and decoded later.

    `split` picks where the path holds both. `label_base` is the number of the first class; None
    stands for the layout's own convention, which is 1 for NIPS 2017 and 0 for all others.
    """
    if label_base not in (None, 0, 1):
        raise InputError(f"--label-base is the first class's number, 0 or 1, not {label_base}.")
    location = Path(os.path.normpath(Path(path).expanduser().absolute()))
    try:
        if not location.exists():
            raise InputError(f"{location} does not exist. Check the path of the data.")
        if location.is_dir():
            return _read_folder(location, split, label_base)
        return _read_files([location], split, label_base)
    except OSError as error:
        raise InputError(
            f"{error.filename or location} cannot be read ({error.strerror or error}). Check its "
            "name and its permissions."
        ) from error


def _read_files(files: list[Path], split: Split, label_base: int | None) -> ImageSet:
    first, suffix = files[0], files[0].suffix.lower()
    if suffix == ".parquet":
        return read_parquet(files, label_base)
    if len(files) > 1:
        raise InputError(
            f"{first.parent} holds both {first.name} and {files[1].name}. Give the path of the "
            "one to use."
        )
    if suffix == ".npz":
        return read_npz(first, _PREFERENCE[split], label_base)
    if suffix in TABLE_SUFFIXES:
        return read_table(first, label_base)
    raise InputError(
        f"{first} is not a kind of data that can be read. Give a folder of labelled images, a "
        "label table (.csv, .tsv or .txt), a .parquet file or a .npz file."
    )


def _read_folder(folder: Path, split: Split, label_base: int | None) -> ImageSet:
    subfolders = [path for path in entries(folder) if path.is_dir()]
    files = [path for path in entries(folder) if not path.is_dir()]
    texts = _ending_in(files, *TABLE_SUFFIXES)
    split_folder = _split_folder(subfolders, split)

    tables = [text for text in texts if looks_like_a_label_table(text)]
    for group in (_ending_in(files, ".parquet"), tables, _ending_in(files, ".npz")):
        of_split = _files_of_split(group, split)
        if of_split or (group and not split_folder):
            return _read_files(of_split or group, split, label_base)
    if split_folder:
        return _read_folder(split_folder, split, label_base)

    loose = next(filter(is_image, files), None)
    if loose or [path.name.lower() for path in subfolders] == ["images"]:
        if suspects := _ending_in(texts, ".csv", ".tsv"):
            # Its reader says what is wrong with it.
            return read_table(suspects[0], label_base)
        if loose:
            raise InputError(
                f"{loose} has no label. Put every image in a folder named after its class, or "
                "add a UTF-8 table with the columns filename and label beside the images."
            )
        return _read_folder(subfolders[0], split, label_base)
    if len(subfolders) == 1 and not any(map(is_image, entries(subfolders[0]))):
        # A wrapper, such as an unpacked archive's top folder or Hugging Face's data/.
        return _read_folder(subfolders[0], split, label_base)
    return read_class_folders(folder, label_base)


def _ending_in(files: list[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _files_of_split(files: list[Path], split: Split) -> list[Path]:
    for word in _PREFERENCE[split]:
        if chosen := [file for file in files if word in re.split("[^a-z]+", file.stem.lower())]:
            return chosen
    return []


def _split_folder(subfolders: list[Path], split: Split) -> Path | None:
    by_name = {folder.name.lower(): folder for folder in subfolders}
    # A train/ with no held-out folder beside it may be a class, next to bus/ and car/.
    has_both = by_name.keys() & _TRAINING and by_name.keys() & _HELD_OUT
    if has_both or by_name.keys() <= set(_PREFERENCE[split]):
        return next((by_name[word] for word in _PREFERENCE[split] if word in by_name), None)
    return None
