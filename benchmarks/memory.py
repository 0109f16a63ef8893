"""Peak memory and time of `spillover run`, with ten times the images or ten times the targets.

    python benchmarks/memory.py

The networks have random weights and the images are random, so nothing is downloaded. Linux only.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

IMAGES, TARGETS, SIDE = 128, 2, 224


def network(seed):
    return f"resnet18:pretrained=false,size=64,seed={seed}"


def save_images(folder, count):
    rng = np.random.default_rng(0)
    for index in range(count):
        (class_folder := folder / str(index % 10)).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8)
        Image.fromarray(pixels).save(class_folder / f"{index}.png", compress_level=0)


def measure(folder, images, targets):
    """Peak resident megabytes, and seconds."""
    command = [sys.executable, "-m", "spillover", "run", "--data", folder / "images"]
    command += ["--size", SIDE, "--limit", images, "--attack", "fgsm", "--allow-chance"]
    command += ["--surrogate", network(0), "--out", folder / f"run-{images}-{targets}"]
    command += [word for seed in range(targets) for word in ("--target", network(seed + 1))]
    start = perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024, perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as name:
        save_images(Path(name) / "images", 10 * IMAGES)
        cases = (IMAGES, TARGETS), (10 * IMAGES, TARGETS), (IMAGES, 10 * TARGETS)
        found = {case: measure(Path(name), *case) for case in cases}
    base_memory, base_seconds = found[cases[0]]
    print("| Images | Targets | Peak MB | Memory ratio | Time ratio |\n|---|---|---|---|---|")
    for (images, targets), (memory, seconds) in found.items():
        ratios = f"{memory / base_memory:.2f} | {seconds / base_seconds:.1f}"
        print(f"| {images:,} | {targets} | {memory:,.0f} | {ratios} |")


if __name__ == "__main__":
    main()
