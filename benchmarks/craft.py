"""Time MI-FGSM through `spillover.craft` against torchattacks, on the same model and images.

    python benchmarks/craft.py [IMAGES] [--model resnet50.a1_in1k] [--count 16]

IMAGES is anything that `--data` takes; without it, the images are random. torchattacks pins an old
`requests`, so install it with `pip install --no-deps torchattacks`.
"""

import argparse
from functools import partial
from time import perf_counter

import torch
import torchattacks

import spillover as sp
from spillover.data.loading import load_images
from spillover.models.classifier import to_images
from spillover.models.devices import choose_device, fast_at_bfloat16

EPS, STEPS = 16 / 255, 10
PEER_BATCHES = {"cpu": (1, 2, 4, 8, 16), "gpu": (16, 32, 64, 128)}


def seconds(work):
    start = perf_counter()
    work()
    return perf_counter() - start


def with_torchattacks(model, images, labels, batch, steps=STEPS):
    attack = torchattacks.MIFGSM(model, eps=EPS, alpha=EPS / STEPS, steps=steps)
    batches = zip(images.split(batch), labels.split(batch), strict=True)
    return torch.cat([attack(*pair).cpu() for pair in batches])


def best_batch(model, images, labels, candidates):
    """The fastest batch size, each tried for two steps after one to warm up."""

    def seconds_an_image(batch):
        some = max(batch, 4)
        run = partial(with_torchattacks, model, images[:some], labels[:some], batch)
        run(steps=1)
        return seconds(partial(run, steps=2)) / some

    return min((batch for batch in candidates if batch <= len(images)), key=seconds_an_image)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images", nargs="?")
    parser.add_argument("--model", default="resnet50.a1_in1k")
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()

    device = choose_device()
    model = sp.load_model(arguments.model)
    if arguments.images:
        data = load_images(arguments.images).head(arguments.count).resized(model.input_size)
        images, labels = to_images(data.read()).contiguous(), torch.tensor(data.labels)
    else:
        images = torch.rand(arguments.count, 3, *model.input_size)
        labels = torch.zeros(arguments.count, dtype=torch.long)
    model.to(device)
    batch = best_batch(
        model, images, labels, PEER_BATCHES["cpu" if device.type == "cpu" else "gpu"]
    )

    ours = partial(sp.craft, model, images, labels, eps=EPS)
    runs = {
        f"torchattacks, batch {batch}": partial(with_torchattacks, model, images, labels, batch),
        "mi-fgsm": partial(ours, "mi-fgsm"),
        "ft-mi-fgsm:m=1": partial(ours, "ft-mi-fgsm:m=1"),
        "ft-mi-fgsm:m=9": partial(ours, "ft-mi-fgsm:m=9"),
    }
    if fast_at_bfloat16(device):
        # Last, since a change of precision makes `craft` prepare the model again.
        runs["mi-fgsm, float32"] = partial(ours, "mi-fgsm", precision="float32")

    print(f"{arguments.model}, {len(images)} images, {STEPS} steps, on {device}")
    print(f"{torch.get_num_threads()} threads; native bfloat16: {fast_at_bfloat16(device)}\n")
    print(f"{'':24} {'first call, s':>14} {'later calls, s':>15} {'images/s':>9} {'ratio':>6}")
    peer = None
    for name, run in runs.items():
        first, *later = (seconds(run) for _ in range(arguments.rounds + 1))
        best = min(later)
        peer = peer or best
        print(f"{name:24} {first:14.2f} {best:15.2f} {len(images) / best:9.2f} {peer / best:6.2f}")


if __name__ == "__main__":
    main()
