"""Audit an ONNX model from the command line, as a gate in a CI job would.

    python examples/audit_onnx.py [OUT]

Needs the `onnx` extra, and the onnxscript package for the export.
"""

import subprocess
import sys
from pathlib import Path

import torch
from PIL import Image

import spillover as sp
from spillover.data.digits import load_digits_split

out = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/audit-onnx")


def spillover(command):
    return subprocess.run([sys.executable, "-m", "spillover", *command.split()], cwd=out).returncode


# What an owner starts with: folders of photos, and a deployed model.
for split, images in zip(("train", "test"), load_digits_split(), strict=True):
    for name, label, pixels in zip(images.ids, images.labels, images.read(), strict=True):
        (folder := out / "photos" / split / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{name}.png")
if not (out / "trained").exists():
    spillover("train small-cnn-deep:epochs=4,noise=0.25 --data photos/train --out trained")
example = torch.rand(8, 3, 32, 32)
torch.onnx.export(sp.load_model(out / "trained"), (example,), out / "model.onnx", verbose=False)

# The last line keeps the example short and offline. The defaults fine-tune a ResNet-18.
status = spillover(
    "audit --target model.onnx --train photos/train --data photos/test --out audit "
    "--fail-above 0.2 "
    "--surrogate small-cnn:epochs=4,noise=0.25 --eps 32/255 --defence median --limit 50"
)
print({0: "The gate passed.", 1: "The gate failed.", 4: "The audit was inconclusive."}[status])
