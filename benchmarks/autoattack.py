"""AutoAttack beside pyautoattack's, on a network that was trained adversarially.

    spillover train cifar-resnet20:epochs=1.5,flip=true,adversarial=4/255,attack_steps=2 \\
        --data cifar10 --out sturdy
    python benchmarks/autoattack.py sturdy cifar10 --limit 60

It needs `pip install pyautoattack`. Both get the same float images, and are judged by the network.
"""

import argparse

import torch
from pyautoattack import AutoAttack
from timing import header, row, seconds

import spillover as sp
from spillover.data.loading import load_images

BUDGETS = {"linf": ("Linf", 8 / 255), "l2": ("L2", 0.5)}

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("model")
parser.add_argument("images", help="anything that --data takes")
parser.add_argument("--limit", type=int, default=100)
parser.add_argument("--norm", choices=BUDGETS, default="linf")
arguments = parser.parse_args()

network = sp.load_model(arguments.model).requires_grad_(False)
data = load_images(arguments.images).head(arguments.limit).resized(network.input_size)
images = torch.tensor(data.read()).permute(0, 3, 1, 2).contiguous() / 255
labels = torch.tensor(data.labels)
right = network(images).argmax(1) == labels
peers_norm, eps = BUDGETS[arguments.norm]


def ours():
    return sp.craft(network, images, labels, "autoattack", eps=eps, norm=arguments.norm)


def peers():
    attack = AutoAttack(network, norm=peers_norm, eps=eps, seed=0, device="cpu")
    return attack.run_standard_evaluation(images, labels)[0]


header(f"{int(right.sum())} of {len(images)} right when clean", "", "Still right", "Seconds")
for name, attack in ("Spillover", ours), ("pyautoattack", peers):
    found = []
    taken = seconds(lambda: found.append(attack()))  # noqa: B023
    row(name, int((right & (network(found[0]).argmax(1) == labels)).sum()), f"{taken:.0f}")
