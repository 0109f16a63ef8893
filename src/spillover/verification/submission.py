"""The two sides of a verification, and the check of every image in them."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spillover.data.files import images_under, readable
from spillover.data.imageset import ImageSet
from spillover.data.loading import located, open_images
from spillover.data.readers.datasets import safe_in_threads
from spillover.data.readers.folders import read_unlabelled_folder
from spillover.data.readers.npy import read_npy
from spillover.data.stores import ArrayStore, FileStore
from spillover.support.errors import InputError
from spillover.support.process.threads import stream_in_threads, thread_count
from spillover.support.progress import Progress
from spillover.verification.checks import Budget, Check, Status, compare
from spillover.verification.pairing import pair_by_name
from spillover.verification.pictures import pictures

_PAIRS_IN_A_TASK = 64


@dataclass(frozen=True)
class Pairs:
    """Image i of `adversarial` was made from image i of `clean`."""

    clean: ImageSet
    adversarial: ImageSet

    def __len__(self) -> int:
        return len(self.clean)

    def take(self, rows: Any) -> "Pairs":
        return Pairs(self.clean.take(rows), self.adversarial.take(rows))

    def batches(self, n: int) -> list["Pairs"]:
        return list(map(Pairs, self.clean.batches(n), self.adversarial.batches(n)))


def open_clean(
    given: Any, label_base: int | None, *, needs_labels: bool
) -> tuple[ImageSet, list[str]]:
    """The clean images, and notes. Pixels can be checked even where labels cannot be read."""
    try:
        return open_images(given, label_base=label_base), []
    except InputError as error:
        if needs_labels or (files := _image_files(given)) is None:
            raise
        return files, [f"Every clean image file was used, since labels cannot be read: {error}"]


def open_adversarial(given: Any) -> ImageSet:
    """Every image of the submission, whatever tables and logs lie beside them."""
    if (files := _image_files(given)) is not None:
        return files
    if isinstance(given, str | os.PathLike):
        with located(os.fspath(given)) as path:
            is_npy = path.suffix.lower() == ".npy"
            images = read_npy(path, None, labels=False) if is_npy else open_images(path)
    else:
        images = open_images(given)
    if not isinstance(images.store, FileStore | ArrayStore):
        raise InputError(
            f"How the adversarial images in {images.source} were stored cannot be checked. Give a "
            "folder of image files, an npy or npz file, an array or a tensor."
        )
    return images


def _image_files(given: Any) -> ImageSet | None:
    if not (isinstance(given, str | os.PathLike) and Path(given).expanduser().is_dir()):
        return None
    with located(os.fspath(given)) as folder:
        return read_unlabelled_folder(folder) if any(images_under(folder)) else None


def check_all(
    clean: ImageSet, adversarial: ImageSet, budget: Budget, progress: Progress
) -> tuple[list[Check], Pairs]:
    """A check for every image, those of pairs first, and the pairs whose pixels were compared."""
    pairing = pair_by_name(clean.ids, adversarial.ids)
    pairs = Pairs(clean.take(list(pairing.pairs)), adversarial.take(list(pairing.pairs.values())))
    checks = _check_pairs(pairs, budget, progress) if len(pairs) else []
    compared = pairs.take([row for row, check in enumerate(checks) if check.compared])

    checks += [Check(_name(clean, row), None, Status.MISSING) for row in pairing.missing]
    checks += [Check(None, _name(adversarial, row), Status.EXTRA) for row in pairing.extra]
    for originals, changed in pairing.ambiguous:
        why = f"{len(originals)} clean and {len(changed)} adversarial images have this name"
        checks += [Check(_name(clean, row), None, Status.AMBIGUOUS, why) for row in originals]
        checks += [Check(None, _name(adversarial, row), Status.AMBIGUOUS, why) for row in changed]
    return checks, compared


def _check_pairs(pairs: Pairs, budget: Budget, progress: Progress) -> list[Check]:
    def check(task: Pairs) -> list[Check]:
        found = {}
        for row, clean in pictures(task.clean):
            ((_, changed),) = pictures(task.adversarial.take([row]))
            names = _name(task.clean, row), _name(task.adversarial, row)
            found[row] = compare(names, clean, changed, budget)
        return [found[row] for row in range(len(task))]

    tasks = pairs.batches(min(_PAIRS_IN_A_TASK, math.ceil(len(pairs) / thread_count())))
    results = stream_in_threads(check, tasks) if safe_in_threads(pairs.clean) else map(check, tasks)
    checks: list[Check] = []
    with progress.bar("Comparing images", len(pairs)) as advance:
        for done in results:
            checks += done
            advance(len(done))
    return checks


def _name(images: ImageSet, row: int) -> str:
    """An image's id, with the extension of its file if it has one."""
    name = images.ids[row]
    if not isinstance(images.store, FileStore):
        return name
    file = readable(Path(images.store.paths[row]).name)
    return f"{name.rpartition('/')[0]}/{file}".lstrip("/")
