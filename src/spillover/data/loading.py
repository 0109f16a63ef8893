"""Recognising what a path or an object holds, and handing it to the reader of that format."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from spillover.data.files import entries, images_under, is_image
from spillover.data.imageset import ImageSet
from spillover.data.layouts.catalogue import LAYOUTS
from spillover.data.named.catalogue import NAMED
from spillover.data.readers.cifar import batches_of_split, is_batch, read_cifar
from spillover.data.readers.datasets import read_dataset
from spillover.data.readers.folders import read_class_folders, read_unlabelled_folder
from spillover.data.readers.npy import holds_images, read_npy
from spillover.data.readers.npz import read_npz
from spillover.data.readers.parquet import read_parquet
from spillover.data.readers.rows import looks_like_a_label_table
from spillover.data.readers.tables import TABLE_SUFFIXES, read_table, refuse_unread_labels
from spillover.data.splits import (
    PREFERENCE,
    TRAINING,
    dataset_of_split,
    files_of_split,
    folder_of_split,
)
from spillover.data.splits import Split as Split
from spillover.support.errors import InputError


def open_images(given: Any, *, split: Split = "test", label_base: int | None = None) -> ImageSet:
    """The images in a path or name, an ImageSet, `(images, labels)`, an array or a dataset.

    Training images must have labels. See `load_images` for the settings.
    """
    if isinstance(given, str | os.PathLike):
        images = load_images(os.fspath(given), split=split, label_base=label_base)
    elif isinstance(given, ImageSet):
        images = given
    elif isinstance(given, tuple | list) and len(given) == 2:
        images = ImageSet.from_arrays(given[0], given[1], label_base=label_base)
    elif hasattr(given, "__array__"):
        images = ImageSet.from_arrays(given)
    elif isinstance(given, Mapping) and given and all(map(_is_dataset, given.values())):
        images = open_images(dataset_of_split(given, split), split=split, label_base=label_base)
    elif _is_dataset(given):
        images = read_dataset(given, label_base)
    else:
        raise InputError(
            "Data is a path, an ImageSet, (images, labels), an array, a tensor, or a dataset with "
            f"numbered items (such as a loader's .dataset), not {type(given).__name__}."
        )
    if split == "train":
        images.require_labels("trained on")
    return images


def load_images(
    path: str | Path, *, split: Split = "test", label_base: int | None = None
) -> ImageSet:
    """The images in a file, a folder or a named set. Files are found now and decoded later.

    `split` picks where the path holds both. `label_base` is the number of the first class; None
    stands for the layout's own convention, which is 1 for NIPS 2017 and 0 for all others.
    """
    if label_base not in (None, 0, 1):
        raise InputError(f"--label-base is the first class's number, 0 or 1, not {label_base}.")
    if path == "":
        raise InputError('The path of the data is empty. Give one, or "." for the current folder.')
    if is_data_name(path):
        return replace(NAMED[str(path).lower()](split, label_base), source=str(path))
    with located(path) as location:
        if location.is_dir():
            images = _read_folder(location, split, label_base)
        else:
            images = _read_file(location, split, label_base)
    # Reports give the source, so it shows no more of the disk than `path` does.
    return replace(images, source=str(path / Path(images.source).relative_to(location)))


def is_data_name(path: str | Path) -> bool:
    """Whether `path` names data to download. A file or folder of that name comes first."""
    return str(path).lower() in NAMED and not Path(path).exists()


@contextmanager
def located(path: str | Path) -> Iterator[Path]:
    """A path that exists. A file that the block cannot read is named."""
    location = Path(os.path.normpath(os.path.expanduser(path)))  # noqa: PTH111 (it never raises)
    try:
        if not location.exists():
            raise InputError(f"{location} does not exist. Check the path of the data.")
        yield location
    except OSError as error:
        raise InputError(
            f"{error.filename or location} cannot be read ({error.strerror or error}). Check its "
            "name and its permissions."
        ) from error


def _is_dataset(given: Any) -> bool:
    has_items = hasattr(given, "__len__") and hasattr(given, "__getitem__")
    return has_items and not isinstance(given, Mapping | tuple | list | bytes)


def _read_file(file: Path, split: Split, label_base: int | None) -> ImageSet:
    images = _read_files([file], split, label_base)
    if not images.labelled:
        near = [other for other in entries(file.parent) if other != file]
        refuse_unread_labels(
            other for other in near if other.stem.lower() in ("labels", file.stem.lower())
        )
    return images


def _read_files(files: list[Path], split: Split, label_base: int | None) -> ImageSet:
    first, suffix = files[0], files[0].suffix.lower()
    if suffix == ".parquet":
        return read_parquet(files, label_base)
    if is_batch(first):
        return read_cifar(files, label_base)
    if len(files) > 1:
        raise InputError(
            f"{first.parent} holds both {first.name} and {files[1].name}. Give the path of the "
            "one to use."
        )
    if layout := next((layout for layout in LAYOUTS if layout.recognises(first)), None):
        return layout.read(first, label_base)
    if suffix == ".npz":
        return read_npz(first, PREFERENCE[split], label_base)
    if suffix == ".npy":
        return read_npy(first, label_base)
    if suffix in TABLE_SUFFIXES:
        return read_table(first, label_base)
    raise InputError(
        f"{first} is not a kind of data that can be read. Give a folder of images, a label table "
        "(.csv, .tsv, .txt or .jsonl), a .parquet, .npz or .npy file, MNIST's idx file of images, "
        "or an unpacked CIFAR batch."
    )


def _read_folder(folder: Path, split: Split, label_base: int | None) -> ImageSet:
    images = _read_layout(folder, split, label_base)
    # A single folder of images, which reads as one class, may also be what a table describes.
    if not images.labelled or (images.classes.count == 1 and images.source == str(folder)):
        refuse_unread_labels(file for file in entries(folder) if str(file) != images.source)
    return images


def _read_layout(folder: Path, split: Split, label_base: int | None) -> ImageSet:
    subfolders = [path for path in entries(folder) if path.is_dir()]
    files = [path for path in entries(folder) if not path.is_dir()]
    split_folder = folder_of_split(subfolders, split)

    tables = [text for text in _ending_in(files, *TABLE_SUFFIXES) if looks_like_a_label_table(text)]
    groups = [_ending_in(files, ".parquet"), tables]
    groups += [layout.among(files, folder) for layout in LAYOUTS if not layout.holds_pixels]
    # Beside image files, arrays are more likely features or a mean image than the data.
    if not any(images_under(folder)):
        if batches := batches_of_split(files, split):
            return read_cifar(batches, label_base)
        archives, arrays = _ending_in(files, ".npz"), _ending_in(files, ".npy")
        groups.append(archives or [array for array in arrays if holds_images(array)])
        groups += [layout.among(files, folder) for layout in LAYOUTS if layout.holds_pixels]
    # A list of held-out images does not stand in for a folder of training images.
    has_training = split_folder and split_folder.name.lower() in TRAINING
    words = TRAINING if split == "train" and has_training else PREFERENCE[split]
    for group in groups:
        of_split = files_of_split(group, words)
        if of_split or (group and not split_folder):
            return _read_files(of_split or group, split, label_base)
    if split_folder:
        return _read_folder(split_folder, split, label_base)

    if loose := next(filter(is_image, files), None):
        if not any(any(images_under(subfolder)) for subfolder in subfolders):
            return read_unlabelled_folder(folder)
        refuse_unread_labels(files)
        raise InputError(
            f"{loose} has no label. Put every image in a folder named after its class, or "
            "add a UTF-8 table with the columns filename and label beside the images."
        )
    if len(subfolders) == 1 and (
        subfolders[0].name.lower() == "images" or not any(map(is_image, entries(subfolders[0])))
    ):
        # A wrapper, such as an unpacked archive's top folder or Hugging Face's data/.
        return _read_folder(subfolders[0], split, label_base)
    return read_class_folders(folder, label_base)


def _ending_in(files: list[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]
