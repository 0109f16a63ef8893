"""Torch datasets, and anything else with a length and numbered items. Torch is not imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spillover.data.decoding.depth import DeepImage, UnclearRange, is_deep, usual_white
from spillover.data.decoding.pixels import as_rgb, rows_to_try
from spillover.data.imageset import ImageSet, row_ids
from spillover.data.readers import huggingface
from spillover.data.readers.columns import IMAGE_ARRAY, find_column
from spillover.data.stores import ArrayStore, Decoded, as_array
from spillover.support.errors import InputError, describe

# A random flip gets past this many second readings once in a million times.
_SECOND_READINGS = 20
_TORCH = "torch.utils.data.dataset"


@dataclass(frozen=True, eq=False)
class DatasetStore:
    dataset: Any
    rows: NDArray[np.int64]
    white: int | None = None
    """As in `FileStore`."""

    def take(self, indices: NDArray[np.int64]) -> "DatasetStore":
        return DatasetStore(self.dataset, self.rows[indices], self.white)

    def decoded(self) -> Decoded:
        return enumerate(_pixels(self.dataset, row, self.white) for row in self.rows.tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        # A dataset may be huge, or hold lambdas and open files, so only these images travel.
        return DatasetStore, ([pixels for _, pixels in self.decoded()], np.arange(len(self.rows)))


def read_dataset(dataset: Any, label_base: int | None) -> ImageSet:
    """Items are images, (image, label, ...) or dictionaries. Labels are read now, images later."""
    source, count = type(dataset).__name__, len(dataset)
    if not count:
        raise InputError(f"The {source} is empty. Give a dataset with images.")
    white = _white_of(dataset)
    for reading in range(_SECOND_READINGS):
        row = reading % count
        if not np.array_equal(_pixels(dataset, row, white), _pixels(dataset, row, white)):
            raise InputError(
                f"The {source} gives other pixels each time that an item is read, so clean and "
                "attacked images could not be compared. Remove its random transforms."
            )
    store = DatasetStore(dataset, np.arange(count), white)
    images = ImageSet.unlabelled(source, row_ids(count), store)
    if _item(dataset, 0)[1] is None:
        return images
    labels = _listed_labels(dataset) or [_item(dataset, row)[1] for row in range(count)]
    return images.with_raw_labels(labels, names=_class_names(dataset), base=label_base)


def _item(dataset: Any, row: int) -> tuple[Any, Any]:
    """An image and its label, or None for a label."""
    try:
        item = dataset[row]
    except Exception as error:
        raise InputError(
            f"Item {row} of the {type(dataset).__name__} cannot be read ({describe(error)}). Give "
            "a dataset whose numbered items are (image, label)."
        ) from error
    if isinstance(item, Mapping):
        pictures = [key for key, value in item.items() if isinstance(value, Image.Image)]
        keys = [
            find_column(list(item), IMAGE_ARRAY) or (pictures[0] if len(pictures) == 1 else None),
            huggingface.label_column(dataset, list(item)),
        ]
        if len(item) > 1 and None in keys:
            raise InputError(
                f"The items of the {type(dataset).__name__} have the keys {', '.join(item)}. Call "
                "two of them image and label."
            )
        item = [item[key] for key in keys] if len(item) > 1 else list(item.values())
    image, label, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
    return image, label if label is None else as_array(label).squeeze().tolist()


def _white_of(dataset: Any) -> int | None:
    images = (_item(dataset, row)[0] for row in rows_to_try(len(dataset)))
    deep = takewhile(lambda image: isinstance(image, Image.Image) and is_deep(image), images)
    return usual_white(map(DeepImage.of, deep))


def _pixels(dataset: Any, row: int, white: int | None) -> NDArray[np.uint8]:
    image, _ = _item(dataset, row)
    if isinstance(image, Image.Image):
        try:
            return as_rgb(image, white)
        except UnclearRange as error:
            raise error.about(f"Item {row} of the {type(dataset).__name__}") from None
    store = ArrayStore.of(as_array(image)[None], f"item {row} of the {type(dataset).__name__}")
    return next(store.decoded())[1]


def _is_subset(dataset: Any) -> bool:
    return _reader_of(dataset) == _TORCH and hasattr(dataset, "indices")


def _reader_of(dataset: Any) -> str:
    """The module that defines how items are read; a subclass may change their labels."""
    return str(getattr(type(dataset).__getitem__, "__module__", ""))


def _listed_labels(dataset: Any) -> Sequence[Any] | None:
    """The labels without reading an image, where a library's own code is known to return them."""
    if _is_subset(dataset):
        listed = _listed_labels(dataset.dataset)
        return listed and [listed[row] for row in dataset.indices]
    if _reader_of(dataset) == "datasets.arrow_dataset":
        return huggingface.stored_labels(dataset)
    if getattr(dataset, "target_transform", None) is None:
        if _reader_of(dataset) == "torchvision.datasets.folder":
            return [label for _, label in dataset.samples]
        if _reader_of(dataset) == "torchvision.datasets.cifar":
            return list(dataset.targets[: len(dataset)])
    return None


def _class_names(dataset: Any) -> Sequence[str] | None:
    if _is_subset(dataset):
        return _class_names(dataset.dataset)
    if _reader_of(dataset) == _TORCH and hasattr(dataset, "cumulative_sizes"):
        first, *others = map(_class_names, dataset.datasets)
        return first if all(other == first for other in others) else None
    if huggingface.class_columns(dataset) and isinstance(dataset[0], Mapping):
        return huggingface.class_names(dataset, lambda row: _item(dataset, row)[1])
    names = getattr(dataset, "wnids", None) or getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple):
        return None
    return names if all(isinstance(name, str) for name in names) else None


def safe_in_threads(images: ImageSet) -> bool:
    """A dataset's own code may not be."""
    return not isinstance(images.store, DatasetStore)
