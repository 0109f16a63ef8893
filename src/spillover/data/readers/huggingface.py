"""What a `datasets.Dataset` says of its classes. That package is not imported."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from spillover.data.readers.columns import LABEL_ARRAY, find_column


def class_columns(dataset: Any) -> dict[str, list[str]]:
    """The names in each `ClassLabel` column."""
    features = getattr(dataset, "features", None)
    return {
        column: feature.names
        for column, feature in (features.items() if isinstance(features, Mapping) else ())
        if isinstance(getattr(feature, "names", None), list)
    }


def label_column(dataset: Any, columns: list[str]) -> str | None:
    """The one of `columns` that is titled as labels are, or else the only one with classes."""
    named = [column for column in class_columns(dataset) if column in columns]
    return find_column(columns, (*LABEL_ARRAY, "target")) or (named[0] if len(named) == 1 else None)


def stored_labels(dataset: Any) -> list[Any] | None:
    """The labels without reading an image, unless a transform may change them."""
    column = None if _is_transformed(dataset) else label_column(dataset, list(dataset[0]))
    return None if column is None else _stored(dataset, column)


def class_names(dataset: Any, label_of: Callable[[int], Any]) -> list[str] | None:
    """The names that belong to the labels of the items, which `label_of` gives by row."""
    columns = class_columns(dataset)
    if not _is_transformed(dataset):
        return columns.get(label_column(dataset, list(dataset[0])) or "")
    # A transform may rename the column, which keeps the names, or renumber it, which does not.
    for column, names in columns.items():
        labels, rows = np.unique(_stored(dataset, column), return_index=True)
        if all(label_of(int(row)) == label for label, row in zip(labels, rows, strict=True)):
            return names
    return None


def _is_transformed(dataset: Any) -> bool:
    return bool(getattr(dataset, "format", {}).get("type") == "custom")


def _stored(dataset: Any, column: str) -> list[Any]:
    return list(dataset.with_format(None)[column][:])
