"""Verify adversarial images made by torchattacks, saved in two ways.

    pip install --no-deps torchattacks
    python examples/verify_other_library.py [FOLDER]

The library's own conversion to bytes cuts off fractions, which takes some pixels one level past the
budget. `verify` fails those files and names the cause. Rounded, the same images pass.
"""

import sys
from pathlib import Path

import torch
import torchattacks
from PIL import Image
from torch import nn

import spillover as sp
from spillover.data.digits import load_digits_split

EPS = 16 / 255


def as_floats(images):
    return torch.from_numpy(images.read()).permute(0, 3, 1, 2) / 255


def train_network(images):
    network = nn.Sequential(nn.Conv2d(3, 16, 4, 2), nn.ReLU(), nn.Flatten(), nn.LazyLinear(10))
    inputs, labels = as_floats(images), torch.from_numpy(images.labels)
    network(inputs[:1])
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(5):
        for rows in torch.randperm(len(images)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(inputs[rows]), labels[rows]).backward()
            optimiser.step()
    return network.eval()


def save(pixels, images, folder):
    """Write N×3×H×W bytes as PNG files, in a folder for each class."""
    for image, name, label in zip(pixels, images.ids, images.labels, strict=True):
        path = folder / str(label) / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path)


def main(out):
    torch.manual_seed(0)
    train, test = load_digits_split(size=16)
    network, test = train_network(train), test.head(200)

    attack = torchattacks.PGD(network, eps=EPS, alpha=EPS / 4, steps=10)
    adversarial = attack(as_floats(test), torch.from_numpy(test.labels))
    save((as_floats(test) * 255).round().byte(), test, out / "clean")
    save(attack.to_type(adversarial, "int"), test, out / "truncated")
    save((adversarial * 255).round().byte(), test, out / "rounded")

    for folder in ("truncated", "rounded"):
        result = sp.verify(
            out / "clean", out / folder, EPS, targets={"network": network}, quiet=True
        )
        print(f"=== {out / folder}\n{result}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/verify-example"))
