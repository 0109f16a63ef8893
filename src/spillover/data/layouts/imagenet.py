"""The validation images of ImageNet and Tiny ImageNet, which lie in one folder."""

from collections.abc import Callable
from pathlib import Path

from spillover.data.files import has_image_suffix
from spillover.data.imageset import ImageSet
from spillover.data.layouts.base import Layout, above, first_lines
from spillover.data.readers.rows import Row, numbered_lines
from spillover.data.readers.tables import read_listed
from spillover.support.errors import InputError, describe

_PREFIX = "ILSVRC2012_val_"
_DEVKIT_FOLDER = "ILSVRC2012_devkit_t12/data"
_IMAGE_FOLDERS = (".", "val", "ILSVRC2012_img_val", "images", "ILSVRC/Data/CLS-LOC/val")


def _image_folder(labels: Path) -> Path | None:
    """None if the images are elsewhere, or already sorted into class folders."""
    in_devkit = labels.absolute().parent.match(_DEVKIT_FOLDER)
    root = above(labels.parent) if in_devkit else labels.parent
    folders = (root / name for name in _IMAGE_FOLDERS)
    return next((folder for folder in folders if _images_in(folder)), None)


def _images_in(folder: Path) -> set[str]:
    return {file.stem for file in folder.glob(f"{_PREFIX}*") if has_image_suffix(file.name)}


def _read_present(labels: Path, rows: list[Row], label_base: int | None) -> ImageSet:
    """People often keep a part of the 50,000 images, which still has all the classes."""
    folder = _image_folder(labels) or labels.parent
    present = _images_in(folder)
    if unlisted := present - {row.file for row in rows}:
        raise InputError(f"{labels} has no label for {min(unlisted)}. Download it again.")
    names = sorted({row.label for row in rows})
    kept = [row for row in rows if row.file in present]
    return read_listed(labels, kept, label_base, names=names, root=folder)


def _read_kaggle(labels: Path, label_base: int | None) -> ImageSet:
    """A row is an image's name, then a WordNet id and four numbers for each box around it."""
    rows = []
    for number, line in numbered_lines(labels)[1:]:
        image, _, boxes = line.replace('"', "").partition(",")
        rows.append(Row(number, image, boxes.strip().partition(" ")[0], ""))
    return _read_present(labels, rows, label_base)


def _read_devkit(labels: Path, label_base: int | None) -> ImageSet:
    """Line n is the class of image n, by the devkit's own numbers, which no model uses."""
    wordnet_ids = _devkit_classes(labels.with_name("meta.mat"))
    rows = []
    for number, line in numbered_lines(labels):
        if line not in wordnet_ids:
            raise InputError(f"Line {number} of {labels} is no class of meta.mat. Unpack it again.")
        rows.append(Row(number, f"{_PREFIX}{number:08}", wordnet_ids[line], ""))
    return _read_present(labels, rows, label_base)


def _devkit_classes(meta: Path) -> dict[str, str]:
    # Slow to import, and no other data needs it.
    from scipy.io import loadmat

    try:
        synsets = loadmat(str(meta), squeeze_me=True, variable_names=["synsets"])["synsets"]
        return {str(int(synset["ILSVRC2012_ID"])): str(synset["WNID"]) for synset in synsets}
    except Exception as error:  # A damaged file raises many types.
        raise InputError(
            f"{meta} cannot be read ({describe(error)}). The devkit numbers the classes in an "
            "order of its own, which only that file gives. Unpack the whole devkit."
        ) from error


def _is_tiny(file: Path) -> bool:
    is_list = file.name == "val_annotations.txt" and any(file.parent.glob("images/val_*"))
    return is_list and len(first_lines(file, 1)[0].split()) == 6


def _read_tiny(labels: Path, label_base: int | None) -> ImageSet:
    """A line is a file's name, its WordNet id and a box."""
    lines = ((number, [*line.split(), ""]) for number, line in numbered_lines(labels))
    rows = [Row(number, cells[0], cells[1], "") for number, cells in lines]
    return read_listed(labels, rows, label_base)


def _called(name: str) -> Callable[[Path], bool]:
    return lambda file: file.name == name and _image_folder(file) is not None


KAGGLE = Layout(_called("LOC_val_solution.csv"), _read_kaggle)
DEVKIT = Layout(_called("ILSVRC2012_validation_ground_truth.txt"), _read_devkit, _DEVKIT_FOLDER)
TINY = Layout(_is_tiny, _read_tiny, "val")
