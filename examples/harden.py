"""Audit a model, harden it by adversarial training, and audit it again beside the first.

python examples/harden.py [OUT]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from spillover.data.digits import load_digits_split

out = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/harden")
out.mkdir(parents=True, exist_ok=True)
train, test = load_digits_split(16)
arrays = {"x_train": train.read(), "y_train": train.labels}
np.savez(out / "digits.npz", **arrays, x_test=test.read(), y_test=test.labels)

# The surrogate keeps the example offline. By default, an audit fine-tunes a ResNet-18.
AUDIT = "audit --data digits.npz --eps 32/255 --defence none --surrogate small-cnn:epochs=4,seed=1"
for command in [
    "train small-cnn:epochs=12 --data digits.npz --out plain",
    f"{AUDIT} --target plain --out before",
    "train small-cnn:epochs=12,adversarial=32/255 --data digits.npz --out hardened",
    f"{AUDIT} --target hardened --baseline before --out after",
]:
    subprocess.run([sys.executable, "-m", "spillover", *command.split()], cwd=out, check=True)
