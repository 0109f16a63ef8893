"""Time each stage around crafting, beside the usual way to do the same where there is one.

    python benchmarks/stages.py IMAGES [readers|defences|targets|black_boxes|training]...

Needs the `dev` extra, and for the defences' peer, adversarial-robustness-toolbox.
"""

import io
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import skops.io
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from timing import header, print_tables, row, seconds

import spillover as sp
from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.loading import load_images
from spillover.defences.catalogue import parse_defence
from spillover.defences.names import DEFENCES
from spillover.models.classifier import to_images
from spillover.models.classifiers import NetworkClassifier
from spillover.models.hubs.named import NamedNetwork
from spillover.models.runtime.devices import own_modes
from spillover.models.training.loop import train_network, trainable_network
from spillover.sources.catalogue import parse_source
from spillover.support.progress import unwatched
from spillover.support.randomness import Draws

CPU = torch.device("cpu")
COLUMNS = "Ours, ms an image", "The usual way", "Ratio"


def compare(label, count, ours, usual=None):
    """Each is timed on its second call. Ours runs under a study's own settings."""
    with own_modes(CPU):
        own = [seconds(ours) for _ in range(2)][1] / count
    other = usual and [seconds(usual) for _ in range(2)][1] / count
    beside = (f"{1e3 * other:.3g}", f"{other / own:.1f}") if usual else ("", "")
    row(label, f"{1e3 * own:.3g}", *beside)


def encoded(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def readers(source):
    header(
        "Opening and reading 1,000 small images or 100 large; the usual way is ImageFolder",
        "Layout",
        *COLUMNS,
    )
    for side, count in (32, 1000), (299, 100):
        pixels = load_images(source).head(100).resized(side).read()
        pixels, labels = np.resize(pixels, (count, *pixels.shape[1:])), np.arange(count) % 2
        with TemporaryDirectory() as name:
            folder = Path(name)
            files = {kind: [encoded(image, kind) for image in pixels] for kind in ("png", "jpeg")}
            for kind, contents in files.items():
                for index, content in enumerate(contents):
                    (folder / kind / str(labels[index])).mkdir(parents=True, exist_ok=True)
                    (folder / kind / str(labels[index]) / f"{index}.{kind}").write_bytes(content)
            pd.DataFrame({"image": files["png"], "label": labels}).to_parquet(folder / "x.parquet")
            np.savez(folder / "x.npz", images=pixels, labels=labels)
            for path in sorted(folder.iterdir()):

                def usual(path=path):
                    dataset = torchvision.datasets.ImageFolder(path)
                    return np.stack([np.asarray(image) for image, _ in dataset])

                label = f"{path.suffix[1:] or f'{path.name} folders'}, {side} pixels"
                compare(
                    label,
                    count,
                    lambda path=path: load_images(path).read(),
                    path.is_dir() and usual,
                )


def defences(source):
    art = import_module("art.defences.preprocessor")
    peers = {
        "jpeg": art.JpegCompression((0, 1), quality=75),
        "median": art.SpatialSmoothing(3, clip_values=(0, 1)),
        "bit-depth": art.FeatureSqueezing((0, 1), bit_depth=4),
    }
    header("A defence and a target that does no work; the usual way is ART", "Defence", *COLUMNS)
    pixels = load_images(source).head(16).resized(299).read()
    floats, draws = pixels / np.float32(255), Draws.for_images(0, range(len(pixels)))
    layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 10)
    idle = NetworkClassifier(torch.nn.Sequential(*layers), to_images(pixels[:1]))
    for name in [name for name in DEFENCES if name != "none"]:
        defence = parse_defence(name)
        ours = getattr(defence, "apply", lambda x, d=defence: d.predict(idle, x, draws))
        compare(
            name, len(pixels), partial(ours, pixels), name in peers and partial(peers[name], floats)
        )


def targets(source):
    header("Scoring 32 images; the usual way is the module in batches of 8", "Target", *COLUMNS)
    data = load_images(source).head(32).resized(224)
    pixels = data.read()
    images = to_images(pixels).contiguous()

    @torch.no_grad()
    def plainly(model):
        return [model(batch) for batch in images.split(8)]

    def time(label, model, plain):
        target = parse_source(model).load().classifier(data.classes, images[:1], None)
        compare(label, len(pixels), partial(target.predict, pixels), partial(plainly, plain))

    small = sp.load_model("resnet18.a1_in1k")
    time("resnet18.a1_in1k", small, small)
    for name in "resnet50.a1_in1k", "inception_v3.tv_in1k", "deit_small_patch16_224.fb_in1k":
        time(name, model := sp.load_model(name), model)
    with TemporaryDirectory() as folder:
        file = Path(folder) / "model.onnx"
        torch.onnx.export(small, (images[:8],), file, verbose=False)
        time("ResNet-18 as ONNX", str(file), small)


def black_boxes(source):
    header("Scoring 10,000 images of 32 pixels; the usual way is one call", "Target", *COLUMNS)
    pixels = np.resize(load_images(source).head(100).resized(32).read(), (10_000, 32, 32, 3))
    rows, labels = pixels.reshape(len(pixels), -1), np.arange(100) % 10
    forest = RandomForestClassifier(random_state=0).fit(rows[:100], labels)
    with TemporaryDirectory() as folder:
        skops.io.dump(forest, file := Path(folder) / "forest.skops")
        models = {
            "A forest in a skops file": str(file),
            "The same in a function": lambda x: forest.predict(x.reshape(len(x), -1)),
        }
        for label, model in models.items():
            target = parse_source(model).load().classifier(Classes(10), to_images(pixels[:1]), None)
            compare(
                label, len(pixels), partial(target.predict, pixels), partial(forest.predict, rows)
            )


def training(source):
    header("384 images of 64 pixels; the usual way is a plain loop", "Training", *COLUMNS)
    pixels = np.resize(load_images(source).head(128).resized(64).read(), (384, 64, 64, 3))
    for name in "resnet18.a1_in1k", "vgg16.tv_in1k":
        time_training(name, pixels, np.arange(len(pixels)) % 10)


def time_training(name, pixels, labels):
    model = NamedNetwork.parse(f"{name}:size=64,epochs=1,batch=128")

    def usual():
        network = trainable_network(model, 10, (64, 64)).train()
        optimiser = torch.optim.AdamW(network.parameters())
        for rows in np.arange(len(pixels)).reshape(-1, 128):
            optimiser.zero_grad()
            logits = network(to_images(pixels[rows]).contiguous())
            F.cross_entropy(logits, torch.from_numpy(labels[rows])).backward()
            optimiser.step()

    with TemporaryDirectory() as folder:
        data, checkpoint = ImageSet.from_arrays(pixels, labels).resized(64), Path(folder) / "state"
        ours = partial(train_network, model, data, CPU, "auto", checkpoint, unwatched)
        compare(name, len(pixels), ours, usual)


if __name__ == "__main__":
    print_tables(__doc__, readers, defences, targets, black_boxes, training)
