"""Time and peak memory of whole commands, as the images or the targets grow. Linux only.

python benchmarks/commands.py IMAGES [answers|one_image|scaling|targets|large]...
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import numpy as np
from PIL import Image
from timing import header, print_tables, row

from spillover.data.digits import load_digits_split
from spillover.data.loading import load_images

_RUN = "import sys, spillover as sp; sp.run(sys.argv[1], sys.argv[2], quiet=True)"
_OPEN = "import sys, spillover as sp; sp.Results.open(sys.argv[1]).table"
_LINEAR_MODELS = """
import numpy, pathlib, torch

def nearest_mean(seed):
    means = torch.tensor(numpy.load(pathlib.Path(__file__).with_name("means.npy")))
    means += 0.1 * torch.randn(means.shape, generator=torch.Generator().manual_seed(seed))
    layer = torch.nn.Linear(*means.T.shape)
    layer.weight.data, layer.bias.data = means, -means.square().sum(1) / 2
    return torch.nn.Sequential(torch.nn.Flatten(), layer).eval()

globals().update({f"m{seed}": nearest_mean(seed) for seed in range(24)})
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    """At the peak, and resident."""
    processor_seconds: float


def measure(*words, status=0):
    """What one Python process uses."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], **quiet)
    _, found, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(found) == status, words
    return Usage(perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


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


def write_large_study(folder):
    """9,792 cells, of 32 digits each. The models are linear, so bookkeeping takes the time."""
    train, test = load_digits_split(16)
    np.savez(folder / "digits.npz", x=test.head(32).read(), y=test.head(32).labels)
    pixels = train.read().transpose(0, 3, 1, 2).reshape(len(train), -1) / np.float32(255)
    np.save(folder / "means.npy", [pixels[train.labels == digit].mean(0) for digit in range(10)])
    (folder / "models.py").write_text(_LINEAR_MODELS)
    settings = {
        "data": "digits.npz",
        "surrogates": ["models.py:m0"],
        "targets": [f"models.py:m{seed}" for seed in range(1, 24)],
        "attacks": [f"bim:steps={steps}" for steps in range(1, 10)],
        "eps": [f"{level}/255" for level in range(8, 41, 8)],
        "defences": [f"bit-depth:bits={bits}" for bits in (3, 4, 5)],
        "seeds": [0, 1],
    }
    (folder / "study.toml").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    return folder / "study.toml"


def answers(_source):
    header("The best of three", "Command", "Seconds")
    cases = {"--help": 0, "list": 0, "run --nonsense": 2, "run --data x --eps 16 --out x": 2}
    for words, status in cases.items():
        best = min(command(*words.split(), status=status)[0] for _ in range(3))
        row(words, f"{best:.2f}")


def one_image(source):
    header("FGSM on ResNet-18 at 32 pixels; the median of five", "Way", "Processor seconds")
    with TemporaryDirectory() as name:
        study = write_study(source, folder := Path(name), 32, 1)
        ways = {
            "`run`": lambda out: command("run", study, "--out", out),
            "`sp.run`": lambda out: measure("-c", _RUN, study, out),
        }
        for number, (way, run) in enumerate(ways.items()):
            times = [run(folder / f"{number}-{turn}").processor_seconds for turn in range(5)]
            row(way, f"{np.median(times):.1f}")


def scaling(source):
    columns = "`run`, s", "Its peak MB", "`sp.run`, s", "`report`, s", "`verify`, s"
    header("FGSM on ResNet-18, with one target", "Pixels", "Images", *columns)
    for side, count in (32, 1), (32, 100), (32, 1000), (32, 10_000), (224, 10), (224, 100):
        with TemporaryDirectory() as name:
            folder = Path(name)
            study, out = write_study(source, folder, side, count), folder / "run"
            time, memory, _ = command("run", study, "--out", out)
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
            time, memory, _ = command("run", study, "--out", Path(name) / "run")
        row(count, f"{time:.1f}", f"{memory:,.0f}")


def large(_source):
    header("9,792 cells; each step is a process of its own", "Step", "Processor seconds", "Peak MB")
    with TemporaryDirectory() as name:
        study, out = write_large_study(Path(name)), Path(name) / "run"
        steps = {
            "The whole run": ["-m", "spillover", "run", study, "--out", out],
            "A rerun with nothing to do": ["-m", "spillover", "run", study, "--out", out],
            "`Results.open`, and its table": ["-c", _OPEN, out],
            "`report --format csv`": ["-m", "spillover", "report", out, "--format", "csv"],
            "`report`, in every format": ["-m", "spillover", "report", out],
        }
        for step, words in steps.items():
            used = measure(*words)
            row(step, f"{used.processor_seconds:.1f}", f"{used.megabytes:,.0f}")


if __name__ == "__main__":
    print_tables(__doc__, answers, one_image, scaling, targets, large)
