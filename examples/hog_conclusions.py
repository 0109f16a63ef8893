"""Statistics of your own from a run's predictions: here, the HOG paper's four conclusions.

    python examples/hog_conclusions.py RUN

RUN is a folder from `hog-heldout`, `hog-paper` or their quick forms. The figures are for undefended
pipelines, and for the run's first surrogate and first seed. All are computed on the same bootstrap
samples of the images, so differences and ratios are paired.
"""

import sys

import numpy as np

import spillover as sp

SAMPLES = 2000
RIVALS = [
    ("fgsm", "noise"),
    ("pgd", "noise"),
    ("fgsm", "pgd"),
    ("shuffled(fgsm)", "shuffled(pgd)"),
    ("fgsm", "shuffled(fgsm)"),
    ("pgd", "shuffled(pgd)"),
    ("ft-fgsm", "fgsm"),
    ("ft-pgd:step=2/255", "pgd"),
]

predictions = sp.Results.open(sys.argv[1]).predictions
first = predictions.query("attack == 'fgsm'").iloc[0]
predictions = predictions.query(
    "defence == 'none' and seed == @first.seed and surrogate in ['', @first.surrogate]"
)
right = predictions.assign(
    right=predictions.prediction == predictions.label, levels=(predictions.eps * 255).round()
).pivot_table("right", "id", ["attack", "levels", "target"], observed=True)

# How often each image is drawn. The first row is the run itself.
drawn = np.random.default_rng(0).multinomial(len(right), [1 / len(right)] * len(right), SAMPLES)
drawn = np.vstack([np.ones(len(right)), drawn])
counts = dict(zip(right.columns, (drawn @ right.to_numpy(float)).T, strict=True))
pipelines = [target for target in right["clean", 0] if "-C" in target]


def drop(attack, levels, targets=pipelines):
    """The relative drop in accuracy, as a mean over targets."""
    return np.mean([1 - counts[attack, levels, t] / counts["clean", 0, t] for t in targets], 0)


def success(attack, levels):
    """The share of the images that were right and are now wrong, as a mean over the pipelines."""
    before, after = right["clean", 0][pipelines], right[attack, levels][pipelines]
    return (drawn @ (before > after).to_numpy(float) / (drawn @ before.to_numpy(float))).mean(1)


def show(name, values):
    low, high = np.nanpercentile(100 * values[1:], [2.5, 97.5])
    print(f"{name}: {100 * values[0]:.1f} ({low:.1f} to {high:.1f})")


print(f"Percent, over {len(pipelines)} pipelines and {len(right):,} images, with 95% intervals")
for levels in 4, 8:
    for attack in "fgsm", "pgd", "noise":
        show(f"Drop under {attack} at {levels}/255", drop(attack, levels))
    show("The share of fgsm's that noise does", drop("noise", levels) / drop("fgsm", levels))
    show("fgsm's drop beyond noise", drop("fgsm", levels) - drop("noise", levels))
    wins = sum(drop("fgsm", levels, [t])[0] > drop("pgd", levels, [t])[0] for t in pipelines)
    print(f"Pipelines on which fgsm beats pgd: {wins}")
    lead = drop("fgsm", levels) - drop("pgd", levels)
    shuffled_lead = drop("shuffled(fgsm)", levels) - drop("shuffled(pgd)", levels)
    show("fgsm's lead over pgd", lead)
    show("The same, both shuffled", shuffled_lead)
    show("The lead that shuffling does not explain", lead - shuffled_lead)
    for a, b in (pair for pair in RIVALS if pair[0] in right):
        show(f"Success of {a}, less that of {b}", success(a, levels) - success(b, levels))

for attack in "fgsm", "noise":
    show(f"Drop that doubling the budget adds to {attack}", drop(attack, 8) - drop(attack, 4))
show("The same, less fgsm's drop at 4/255", drop("fgsm", 8) - 2 * drop("fgsm", 4))

kinds = [target.removesuffix("-C5") for target in pipelines if target.endswith("-C5")]
for some in [*([kind] for kind in kinds), kinds]:
    small, large = (drop("fgsm", 4, [f"{kind}-{c}" for kind in some]) for c in ("C1", "C5"))
    show(f"Retention that blocks of 3 add under fgsm, for {', '.join(some)}", small - large)
