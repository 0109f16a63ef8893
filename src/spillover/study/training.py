"""Training one model outside a study, into a folder of the user's."""

from pathlib import Path
from typing import Any

from spillover.data.loading import open_images
from spillover.data.scanned import ScannedImages
from spillover.models.runtime.devices import Precision, choose_device
from spillover.models.training.folder import ModelFolder
from spillover.sources.catalogue import parse_source
from spillover.sources.inspection import Inspector
from spillover.sources.size import sample_of, size_for
from spillover.study.units.fit import FitUnit
from spillover.support.errors import InputError
from spillover.support.progress import Progress


def train_model(
    model: str,
    data: Any,
    out: Path,
    progress: Progress,
    *,
    size: int | None = None,
    label_base: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
) -> ModelFolder:
    """Train in the cache, where an interrupted run resumes, then copy the result to `out`."""
    source = parse_source(model)
    if not (trainer := source.trainer):
        raise InputError(f"{model} cannot be trained here. Name a hub's network or a hog-* target.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists. Choose another --out.")
    choose_device(device)
    images = ScannedImages.of(open_images(data, split="train", label_base=label_base))
    chosen = size_for(source, size, images.own_sizes)
    images, sample = images.resized(chosen), sample_of(images.set, chosen)
    untrained = Inspector(images.set.classes, sample, can_train=True).untrained(model, trainer)
    unit = FitUnit(model, untrained, images, device, precision)
    out.mkdir(parents=True, exist_ok=True)
    with progress.bar(f"Training {model}", 1) as advance:
        unit.run(None, advance)
    result = ModelFolder(out)
    result.write(unit.folder.card(), unit.folder.arrays(), images.digests)
    return result
