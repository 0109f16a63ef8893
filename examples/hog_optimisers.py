"""The HOG paper's shallow network at its rate of 0.01: by SGD, as in its text, and by Adam.

    python examples/hog_optimisers.py cifar10 runs/optimisers

It fits 42 networks, which takes about half an hour on one core.
"""

import sys

import spillover as sp

# Orientations, cell and block of C1 to C7.
CONFIGURATIONS = [(6, 8, 1), (6, 6, 1), (6, 10, 1), (6, 8, 2), (6, 8, 3), (9, 8, 1), (3, 8, 1)]


def clean_accuracies(data, out, **settings):
    """On training images, as the paper scores them: a row for each configuration."""
    networks = {
        f"C{number} {optimiser} {seed}": f"hog-mlp:orientations={orientations},cell={cell},"
        f"block={block},rate=0.01,optimiser={optimiser},seed={seed}"
        for number, (orientations, cell, block) in enumerate(CONFIGURATIONS, 1)
        for optimiser in ("adam", "sgd")
        for seed in range(3)
    }
    study = sp.Study(
        data=data,
        train=data,
        protocol="hog-paper",
        allow_chance=True,
        surrogates=["hog-linear-svm:block=1"],
        targets=networks,
        attacks=["fgsm"],
        eps=["4/255"],
        **settings,
    )
    table = sp.run(study, out).table
    clean = table[(table.attack == "clean") & table.target.isin(networks)]
    accuracies = clean.set_index("target").clean_accuracy
    accuracies.index = accuracies.index.astype(str).str.split(expand=True)
    return accuracies.unstack([1, 2])


if __name__ == "__main__":
    print(clean_accuracies(*sys.argv[1:], size=64, limit=5000).round(3).to_string())
