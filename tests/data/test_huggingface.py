from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from spillover.data.loading import open_images
from spillover.support.errors import InputError

NAMES = ("zebra", "ant", "cat")
LABELS = [2, 0, 2, 1]


@dataclass
class Dataset:
    """What is used of `datasets.Dataset`, which the tests do not install."""

    column: str = "label"
    labels: tuple = tuple(LABELS)
    transform: object = None

    @property
    def features(self):
        return {"photo": object(), self.column: SimpleNamespace(names=list(NAMES))}

    @property
    def format(self):
        return {"type": "custom" if self.transform else None}

    def with_format(self, _):
        return replace(self, transform=None)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, key):
        if key == self.column:
            return self.labels
        item = {"photo": Image.new("L", (2, 2), key), self.column: self.labels[key]}
        return self.transform(item) if self.transform else item

    __getitem__.__module__ = "datasets.arrow_dataset"


def renamed(item):
    return {"pixel_values": np.asarray(item["photo"]), "labels": item["label"]}


@pytest.mark.parametrize(
    "given",
    [
        Dataset(),
        Dataset("species"),
        Dataset(transform=renamed),
        Subset(Dataset(labels=(0, *LABELS)), [1, 2, 3, 4]),
        ConcatDataset([Dataset(labels=LABELS[:2]), Dataset(labels=LABELS[2:])]),
        {"train": Dataset(labels=(0,)), "validation": Dataset()},
    ],
)
def test_class_labels_keep_their_names(given):
    images = open_images(given)
    assert (images.labels.tolist(), images.classes.names) == (LABELS, NAMES)


def test_labels_that_a_transform_renumbers_lose_their_names():
    images = open_images(Dataset(transform=lambda item: item | {"label": item["label"] % 2}))
    assert (images.labels.tolist(), images.classes.names) == ([0, 0, 0, 1], None)


def test_splits_are_chosen_by_name():
    assert len(open_images({"test": Dataset(), "train": Dataset(labels=(0,))}, split="train")) == 1
    with pytest.raises(InputError, match="holds a, b, and no split called test"):
        open_images({"a": Dataset(), "b": Dataset()})
