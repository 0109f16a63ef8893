"""Clean images beside their adversarial versions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from spillover.report.classes import class_name
from spillover.report.focus import Focus
from spillover.report.statistics import Array

_MOST_EXAMPLES = 6
_LONGEST_SIDE = 299


class Example(NamedTuple):
    image_id: str
    pictures: dict[str, Array]
    """The clean image, the attacked one and their amplified difference, by caption."""


def examples(focus: Focus, target: str) -> list[Example]:
    """The first kept images, fooled or not, under the strongest attack's first seed."""
    outcomes, folder, attack = focus.outcomes, focus.results.folder, focus.attack
    seed, row = next(iter(outcomes.rows[attack][target].items()))
    record = next(
        record
        for record in focus.manifest.sets
        if (record.surrogate, record.attack, record.eps, record.seed) == (*attack[:3], seed)
    )
    found = []
    for image_id in focus.manifest.gallery:
        if image_id not in outcomes.ids:
            continue
        column = outcomes.ids.get_loc(image_id)
        clean = _read(folder.original(image_id))
        adversarial = _read(folder.image(record, image_id))
        if clean is None or adversarial is None or not outcomes.scored[row, column]:
            continue
        change = adversarial.astype(np.int16) - clean
        gain = max(1, 127 // max(1, int(abs(change).max())))
        before, after = (
            class_name(focus.manifest.classes, outcomes.predicted[shown, column])
            + (" ✓" if outcomes.right[shown, column] else " ✗")
            for shown in (outcomes.clean_row[row], row)
        )
        difference = (128 + gain * change).clip(0, 255).astype(np.uint8)
        pictures = {
            f"clean: {before}": _shrunk(clean),
            f"attacked: {after}": _shrunk(adversarial),
            f"difference × {gain}": _shrunk(difference),
        }
        found.append(Example(image_id, pictures))
        if len(found) == _MOST_EXAMPLES:
            break
    return found


def _read(file: Path) -> Array | None:
    """None if the file is gone: a run's images may be deleted to save space."""
    try:
        with Image.open(file) as image:
            return np.asarray(image.convert("RGB"))
    except OSError:
        return None


def _shrunk(pixels: Array) -> Array:
    # Pixels are skipped, since averaging them would smooth the perturbation away.
    step = -(-max(pixels.shape) // _LONGEST_SIDE)
    return pixels[::step, ::step]
