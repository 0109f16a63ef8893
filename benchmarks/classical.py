"""Time the HOG paper's four classical classifiers against scikit-image and scikit-learn.

    python benchmarks/classical.py [IMAGES] [--count 50000] [--configuration C1]

Each side fits on COUNT images at 64×64 and scores three sets of that size: the same images, and
two copies with random signs of 4/255 in place of the paper's attacks. Every solver runs until it
converges. IMAGES is anything that `--train` takes. If installed, scikit-learn-intelex runs too.

The sides take turns, each in a process of its own. Memory is that process's peak, with the images.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hog import CONFIGURATIONS, with_scikit_image
from timing import row

from spillover.data.loading import load_images
from spillover.support.process.threads import thread_count

CLASSIFIERS = ["hog-knn", "hog-tree", "hog-linear-svm", "hog-rbf-svm"]
SETS, BATCH = 3, 256


class Clock(dict):
    """Wall and processor seconds, by stage."""

    @contextmanager
    def stage(self, name):
        start = np.array([time.perf_counter(), time.process_time()])
        yield
        self[name] = np.array([time.perf_counter(), time.process_time()]) - start


def batches(images):
    return (images[start : start + BATCH] for start in range(0, len(images), BATCH))


def spillover(hog, sets, labels, clock):
    """As in a study: the fits share their features, and each target describes what it scores."""
    from spillover.classical.pipelines import PIPELINES

    pipelines = {name: replace(PIPELINES[name], **hog.get_params()) for name in CLASSIFIERS}
    with clock.stage("HOG features"):
        examples = pipelines["hog-knn"].examples(batches(sets[0]), labels)
    for name, pipeline in pipelines.items():
        with clock.stage(f"{name}, fit"):
            fitted = pipeline.fit_examples(examples)
        with clock.stage(f"{name}, score"):
            found = [pipeline.predict(fitted, x) for images in sets for x in batches(images)]
        yield np.concatenate(found)


def scikit_learn(hog, sets, labels, clock):
    """As in the paper: each set is described once."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import SGDClassifier
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC
    from sklearn.tree import DecisionTreeClassifier

    models = [
        KNeighborsClassifier(3),
        DecisionTreeClassifier(max_depth=10, random_state=0),
        make_pipeline(PCA(0.9), SGDClassifier(random_state=0)),
        make_pipeline(PCA(0.9), SVC()),
    ]
    with clock.stage("HOG features"):
        features = [with_scikit_image(hog, images) for images in sets]
    for name, model in zip(CLASSIFIERS, models, strict=True):
        with clock.stage(f"{name}, fit"):
            model.fit(features[0], labels)
        with clock.stage(f"{name}, score"):
            found = [model.predict(rows) for rows in features]
        yield np.concatenate(found)


def intelex(hog, sets, labels, clock):
    from sklearnex import patch_sklearn

    patch_sklearn(verbose=False)
    return scikit_learn(hog, sets, labels, clock)


def measure(side, hog, file, labels):
    sets, clock = np.load(file), Clock()
    hog.transform(sets[0, :1])  # The kernel is compiled once, and cached on disk.
    predictions = list(side(hog, sets, labels, clock))
    clock["Total"] = sum(clock.values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return clock, predictions, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def save_sets(images, file):
    sets = np.lib.format.open_memmap(file, "w+", np.uint8, (SETS, len(images), 64, 64, 3))
    random = np.random.default_rng(0)
    for number, batch in enumerate(images.batches(BATCH)):
        pixels, rows = batch.read(), slice(number * BATCH, (number + 1) * BATCH)
        signs = random.choice(np.int16([-4, 4]), (SETS - 1, *pixels.shape))
        sets[0, rows], sets[1:, rows] = pixels, np.clip(pixels + signs, 0, 255)
    sets.flush()


def print_table(results, labels):
    clocks, predictions, peaks = zip(*results.values(), strict=True)
    row("Wall (processor) seconds", *results)
    row("---", *["---"] * len(results))
    for stage in clocks[0]:
        row(stage, *["{:.1f} ({:.1f})".format(*clock[stage]) for clock in clocks])
    ratios = [clock["Total"] / clocks[0]["Total"] for clock in clocks]
    row("Total, over Spillover's", *["{:.1f}× ({:.1f}×)".format(*ratio) for ratio in ratios])
    row("Peak memory, GB", *[f"{peak:.1f}" for peak in peaks])
    for number, name in enumerate(CLASSIFIERS):
        shares = [np.mean(found[number] == predictions[1][number]) for found in predictions]
        row(f"{name}, agreement with scikit-learn", *[f"{share:.2%}" for share in shares])
        shares = [np.mean(found[number] == np.tile(labels, SETS)) for found in predictions]
        row(f"{name}, accuracy on the three sets", *[f"{share:.2%}" for share in shares])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", nargs="?", default="cifar10")
    parser.add_argument("--count", type=int, default=50_000)
    parser.add_argument("--configuration", choices=CONFIGURATIONS, default="C1")
    arguments = parser.parse_args()
    images = load_images(arguments.images, split="train").head(arguments.count).resized(64)
    hog = CONFIGURATIONS[arguments.configuration]
    sides = {"Spillover": spillover, "scikit-learn": scikit_learn}
    if find_spec("sklearnex"):
        sides["scikit-learn-intelex"] = intelex

    results = {}
    with TemporaryDirectory() as folder:
        file = Path(folder) / "sets.npy"
        save_sets(images, file)
        for name, side in sides.items():
            print(f"Running {name}...", file=sys.stderr)
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results[name] = process.submit(measure, side, hog, file, images.labels).result()
    print(
        f"{arguments.configuration}: fit on {len(images):,} images, score {SETS} × "
        f"{len(images):,}. Threads: {thread_count()}.\n"
    )
    print_table(results, images.labels)


if __name__ == "__main__":
    main()
