"""Time and peak memory of whole commands, as the images or the targets grow. Linux only.

python benchmarks/commands.py IMAGES [answers|scaling|targets]...
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from PIL import Image
from timing import header, print_tables, row

from spillover.data.loading import load_images

_RUN = "import sys, spillover as sp; sp.run(sys.argv[1], sys.argv[2], quiet=True)"


def measure(*words, status=0):
    """Seconds and peak resident megabytes of one Python process."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], **quiet)
    _, found, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(found) == status, words
    return perf_counter() - start, usage.ru_maxrss / 1024


def command(*words, status=0):
    return measure("-m", "spillover", *words, status=status)


def write_study(source, folder, side, count, targets=1):
    """FGSM on ResNet-18 at this size. The source's images are repeated as needed."""
    data = load_images(source).head(count).resized(side)
    pixels = data.read()
    for index in range(count):
        own = index % len(data)
        (class_folder := folder / "images" / str(data.labels[own])).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels[own]).save(class_folder / f"{index}.png", compress_level=1)
    names = [f"resnet18:pretrained=false,size={side},seed={seed}" for seed in range(targets)]
    (folder / "study.toml").write_text(
        f"data = 'images'\nattacks = ['fgsm']\nallow_chance = true\ntargets = {names}\n"
        f"surrogates = ['resnet18.a1_in1k:size={side}']\n"
    )
    return folder / "study.toml"


def answers(_source):
    header("The best of three", "Command", "Seconds")
    cases = {"--help": 0, "list": 0, "run --nonsense": 2, "run --data x --eps 16 --out x": 2}
    for words, status in cases.items():
        best = min(command(*words.split(), status=status)[0] for _ in range(3))
        row(words, f"{best:.2f}")


def scaling(source):
    columns = "`run`, s", "Its peak MB", "`sp.run`, s", "`report`, s", "`verify`, s"
    header("FGSM on ResNet-18, with one target", "Pixels", "Images", *columns)
    for side, count in (32, 1), (32, 100), (32, 1000), (32, 10_000), (224, 10), (224, 100):
        with TemporaryDirectory() as name:
            folder = Path(name)
            study, out = write_study(source, folder, side, count), folder / "run"
            time, memory = command("run", study, "--out", out)
            in_python = measure("-c", _RUN, study, folder / "python")
            report = command("report", out)
            pair = "--clean", folder / "images", "--adversarial", next(out.glob("images/*/*/*/*"))
            verify = command("verify", *pair, "--eps", "16/255")
        others = (f"{each[0]:.1f}" for each in (in_python, report, verify))
        row(side, f"{count:,}", f"{time:.1f}", f"{memory:,.0f}", *others)


def targets(source):
    header("100 images at 32 pixels", "Targets", "Seconds", "Peak MB")
    for count in 2, 20:
        with TemporaryDirectory() as name:
            study = write_study(source, Path(name), 32, 100, count)
            time, memory = command("run", study, "--out", Path(name) / "run")
        row(count, f"{time:.1f}", f"{memory:,.0f}")


if __name__ == "__main__":
    print_tables(__doc__, answers, scaling, targets)
