"""Time `spillover.HOG` against scikit-image on the same images.

    python benchmarks/hog.py [IMAGES] [--count 1000]

IMAGES is anything that `--data` takes. Without it, scikit-image's bundled photos are cut into
tiles. scikit-image uses one thread; set OMP_NUM_THREADS=1 to hold Spillover to one too.
"""

import argparse
from pathlib import Path
from timeit import Timer

import numpy as np
from skimage import data
from skimage.color import rgb2gray
from skimage.feature import hog

from spillover import HOG
from spillover.support.process.threads import thread_count

# Table II of the paper. C8 has the features of C1.
CONFIGURATIONS = {
    "C1": HOG(orientations=6, cell=8, block=1),
    "C2": HOG(orientations=6, cell=6, block=1),
    "C3": HOG(orientations=6, cell=10, block=1),
    "C4": HOG(orientations=6, cell=8, block=2),
    "C5": HOG(orientations=6, cell=8, block=3),
    "C6": HOG(orientations=9, cell=8, block=1),
    "C7": HOG(orientations=3, cell=8, block=1),
}
ROUNDS = 3


def read_images(path, count, side):
    if path:
        from spillover.data.loading import load_images

        return load_images(path).head(count).resized((side, side)).read()
    photos = data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.retina()
    tiles = [
        photo[top : top + side, left : left + side]
        for photo in photos
        for top in range(0, photo.shape[0] - side + 1, side)
        for left in range(0, photo.shape[1] - side + 1, side)
    ]
    return np.stack(tiles[:count])


def with_scikit_image(settings, images):
    cell, block = (settings.cell,) * 2, (settings.block,) * 2
    return np.array([hog(rgb2gray(image), settings.orientations, cell, block) for image in images])


def compare(name, settings, images):
    """Print a row of the table, and return both sides' microseconds an image."""
    sides = lambda: with_scikit_image(settings, images), lambda: settings.transform(images)
    difference = np.abs(sides[0]() - sides[1]()).max()  # This also compiles the kernel.
    # The sides take turns, so that a busy spell slows both.
    rounds = [[Timer(side).autorange() for side in sides] for _ in range(ROUNDS)]
    seconds = [[elapsed / calls for calls, elapsed in timings] for timings in rounds]
    times = np.median(seconds, axis=0) / len(images) * 1e6
    print_row(name, len(images), *times, f"{difference:.1e}")
    return times


def print_row(name, count, theirs, ours, difference=""):
    print(f"| {name} | {count} | {theirs:.0f} | {ours:.1f} | {theirs / ours:.0f}× | {difference} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", nargs="?", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    arguments = parser.parse_args()
    images = read_images(arguments.images, arguments.count, 64)

    print(f"µs an image, median of {ROUNDS} rounds. Spillover's threads: {thread_count()}.\n")
    print("| Case | Images | scikit-image | Spillover | Ratio | Largest difference |")
    print("|---|---|---|---|---|---|")
    times = [compare(f"{name}, 64 px", each, images) for name, each in CONFIGURATIONS.items()]
    print_row("Mean of C1–C7", len(images), *np.mean(times, axis=0))
    compare("C5, one image a call", CONFIGURATIONS["C5"], images[:1])
    compare("C5, 299 px", CONFIGURATIONS["C5"], read_images(arguments.images, 20, 299))


if __name__ == "__main__":
    main()
