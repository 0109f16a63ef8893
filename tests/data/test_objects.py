import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from spillover.data.loading import open_images
from spillover.support.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 4, 6, 3), dtype=np.uint8)
FLOATS = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255
LABELS = torch.tensor([2, 0, 1, 1, 0])


class Items(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, row):
        return self.item(row)


@pytest.mark.parametrize(
    "given",
    [
        (PIXELS, LABELS.tolist()),
        [FLOATS.clone().requires_grad_(), LABELS],
        TensorDataset(FLOATS, LABELS),
        Items(lambda row: (PIXELS[row], int(LABELS[row]), "name")),
        Items(lambda row: {"label": LABELS[row], "pixel_values": FLOATS[row]}),
    ],
)
def test_labelled_objects_read_alike_and_travel(given):
    images = open_images(given)
    assert images.labels.tolist() == LABELS.tolist()
    assert np.array_equal(images.read(), PIXELS)
    sent = pickle.loads(pickle.dumps(images.take([3, 1])))
    assert np.array_equal(sent.read(), PIXELS[[3, 1]])


@pytest.mark.parametrize(
    "given", [PIXELS, FLOATS, TensorDataset(FLOATS), Items(FLOATS.__getitem__)]
)
def test_bare_images_are_unlabelled(given):
    images = open_images(given)
    assert not images.labelled
    assert np.array_equal(images.read(), PIXELS)
    with pytest.raises(InputError, match="cannot be trained on"):
        open_images(given, split="train")


def test_image_folders_are_read_lazily(make):
    root = make(*(f"cat/{n:02}.png" for n in range(30)), "dog/a.png")
    dataset = Subset(ImageFolder(root), range(31))
    (root / "dog/a.png").unlink()
    images = open_images(dataset)
    assert (images.classes.names, images.labels.tolist()) == (("cat", "dog"), [0] * 30 + [1])
    assert images.take([1]).read()[0, 0, 0].tolist() == [20, 20, 20]
    with pytest.raises(InputError, match="Item 30 of the Subset"):
        images.read()


def test_transformed_labels_are_the_ones_used(make):
    images = open_images(ImageFolder(make("cat/a.png", "dog/a.png"), None, lambda y: 7 - y))
    assert (images.labels.tolist(), images.classes.names) == ([7, 6], None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Items(lambda row: (transforms.RandomHorizontalFlip()(FLOATS[row]), 0)), "random trans"),
        (TensorDataset(FLOATS * 2 - 1, LABELS), "look normalised"),
        (TensorDataset(FLOATS, torch.eye(5)), "one-hot"),
        (Items(lambda row: {"image": FLOATS[row], "kind": 0}), "image and label"),
        (DataLoader(TensorDataset(FLOATS)), r"loader's \.dataset"),
    ],
)
def test_bad_datasets(given, message):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        with pytest.raises(InputError, match=message):
            open_images(given)
