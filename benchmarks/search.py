"""Rank attacks by successive halving, as the strong recipes were chosen.

    python benchmarks/search.py IMAGES strong-10 strong-10:kernel=7 strong-10+bpa ...

Each round doubles the images and keeps the better half of the attacks. An attack's loss is the
mean softplus of the targets' margins, which is steadier than a success rate and is decided by the
images that are hardest to fool. By default, it uses no image and no target of the leaderboard.
"""

import argparse

import torch
import torch.nn.functional as F

import spillover as sp
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.objectives import margin
from spillover.data.loading import load_images
from spillover.models.classifiers import NetworkClassifier

TARGETS = ["vit_small_patch16_224.augreg_in21k_ft_in1k", "deit_small_patch16_224.fb_in1k"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images")
    parser.add_argument("attacks", nargs="+", help="the first is kept throughout, to compare with")
    parser.add_argument("--surrogate", default="resnet18.a1_in1k")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--eps", default="16/255")
    parser.add_argument("--skip", type=int, default=100, help="images left for reporting")
    parser.add_argument("--start", type=int, default=16, help="images in the first round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    recipes = {attack: parse_attack(attack) for attack in arguments.attacks}

    ends = [arguments.start * 2**number for number in range(arguments.rounds)]
    data = load_images(arguments.images).take(range(arguments.skip, arguments.skip + ends[-1]))
    images = torch.tensor(data.resized(224).read()).permute(0, 3, 1, 2)
    labels = torch.tensor(data.labels)
    surrogate = sp.load_model(arguments.surrogate)
    targets = [NetworkClassifier(sp.load_model(t), images[:1] / 255) for t in arguments.targets]

    def margins(pixels, rows):
        return torch.stack(
            [margin(t.logits(pixels / 255), labels[rows], False) for t in targets], 1
        )

    def attacked(attack, rows):
        options = {"attack": recipes[attack], "eps": arguments.eps, "ids": data.ids[rows]}
        return margins(sp.craft(surrogate, images[rows], labels[rows], **options), rows)

    found = {attack: torch.empty(0) for attack in arguments.attacks}
    for start, end in zip([0, *ends], ends, strict=False):
        rows = slice(start, end)
        right = margins(images[rows], rows) > 0
        found = {a: torch.cat([old, attacked(a, rows)[right]]) for a, old in found.items()}
        losses = {attack: F.softplus(values).mean() for attack, values in found.items()}
        ranked = sorted(found, key=losses.get)
        print(f"\n{end} images\n loss  margin  success")
        for attack in ranked:
            mean, success = found[attack].mean(), (found[attack] < 0).float().mean()
            print(f"{losses[attack]:5.2f} {mean:7.2f} {success:8.1%}  {attack}", flush=True)
        kept = [arguments.attacks[0], *ranked[: len(ranked) // 2]]
        found = {attack: found[attack] for attack in kept}


if __name__ == "__main__":
    main()
