"""A folder with one subfolder for each class, or of images with no labels."""

from pathlib import Path

import numpy as np

from spillover.data.classes import Classes
from spillover.data.files import entries, ids_of, images_under, readable
from spillover.data.imageset import ImageSet
from spillover.data.labels import class_index, refuse_base_for_names
from spillover.data.stores import FileStore
from spillover.support.errors import InputError


def read_unlabelled_folder(root: Path) -> ImageSet:
    """Every image under `root`, at any depth."""
    paths = list(images_under(root))
    ids = ids_of([path.relative_to(root).as_posix() for path in paths])
    return ImageSet.unlabelled(str(root), ids, FileStore.of(paths))


def read_class_folders(root: Path, label_base: int | None) -> ImageSet:
    found = {folder: list(images_under(folder)) for folder in entries(root) if folder.is_dir()}
    # An empty folder holds its class's place in the order; one of other files is not a class.
    images = {folder: paths for folder, paths in found.items() if paths or not entries(folder)}
    if not any(images.values()):
        raise InputError(
            f"There are no images in {root}. Give a folder of images, of class folders, of "
            "parquet shards or of CIFAR batches."
        )
    if all(folder.name.isdecimal() for folder, paths in images.items() if paths):
        index_of = {
            folder: class_index(folder.name, label_base or 0, f"The class folder {folder}")
            for folder, paths in images.items()
            if paths
        }
        classes = Classes(max(index_of.values()) + 1)
    else:
        refuse_base_for_names(label_base, str(root))
        index_of = {folder: index for index, folder in enumerate(images)}
        classes = Classes.named([readable(folder.name) for folder in images])

    folders = sorted(index_of, key=index_of.__getitem__)
    paths = [path for folder in folders for path in images[folder]]
    labels = np.array([index_of[folder] for folder in folders for _ in images[folder]], np.int64)
    ids = ids_of([path.relative_to(root).as_posix() for path in paths])
    return ImageSet(str(root), ids, labels, None, classes, FileStore.of(paths))
