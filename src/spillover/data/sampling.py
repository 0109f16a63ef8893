"""An order of the images in which every beginning is a fair sample of them all."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, chdtrc, xlogy

from spillover.support.storage import digest

Indices = NDArray[np.int64]

# How seldom a shuffle may give a pattern before the pattern counts against an order.
_UNLIKELY = 1e-4
_SHORTEST_START = 8
_IMAGES_PER_BIN = 6


def fair_order(ids: Sequence[str], labels: Indices) -> Indices:
    """The rows as they stand if they are well mixed, else shuffled with classes spread evenly."""
    folders = np.unique([name.rpartition("/")[0] for name in ids], return_inverse=True)[1]
    classes = np.unique(labels, return_inverse=True)[1]
    if _is_mixed(classes) and (not folders.any() or _is_mixed(folders)):
        return np.arange(len(ids))
    # Each class is dealt at equal steps over [0, 1), from a start of its own. So every image has
    # the same chance to be among the first, even with more classes than images taken.
    places = np.empty(len(ids))
    for rows in shuffled_classes(ids, labels):
        start = _lots(f"class {label}" for label in labels[rows[:1]]) / 2**64
        places[rows] = (start + np.arange(len(rows))) / len(rows)
    return np.argsort(places, kind="stable")


def shuffled_classes(ids: Sequence[str], labels: Indices) -> list[Indices]:
    """The rows of each class, in the order of a hash of their ids."""
    order = np.lexsort((_lots(ids), labels))
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _lots(names: Iterable[str]) -> NDArray[np.uint64]:
    return np.array([int(digest(name.encode())[:16], 16) for name in names], np.uint64)


def _is_mixed(groups: Indices) -> bool:
    """Whether these numbers, from 0 with no gaps, could have been shuffled. One group is not."""
    steps = np.diff(groups)
    if (steps >= 0).all() or (steps <= 0).all():
        return False
    counts = np.bincount(groups)
    chance_of_change = 1 - (counts / len(groups)) @ ((counts - 1) / len(steps))
    # Long runs count at once, since in a small set no order is unlikely.
    if np.count_nonzero(steps) <= chance_of_change * len(steps) / 2:
        return False
    length = len(steps)
    while length >= _SHORTEST_START:
        changes = np.count_nonzero(steps[:length])
        if bdtr(changes, length, chance_of_change) < _UNLIKELY:
            return False
        length //= 2
        if _starts_differently(groups, length):
            return False
    return True


def _starts_differently(groups: Indices, length: int) -> bool:
    """A G-test of the first rows against the rest. Neighbouring small groups share a bin."""
    counts = np.bincount(groups)
    middles = (np.cumsum(counts) - counts / 2) / len(groups)
    bins = (middles * max(length // _IMAGES_PER_BIN, 2)).astype(np.int64)
    bins = np.unique(bins, return_inverse=True)[1]
    parts = np.split(bins[groups], [length])
    seen = np.array([np.bincount(part, minlength=bins[-1] + 1) for part in parts])
    expected = np.outer(seen.sum(1), seen.sum(0)) / len(groups)
    return bool(chdtrc(bins[-1], 2 * xlogy(seen, seen / expected).sum()) < _UNLIKELY)
