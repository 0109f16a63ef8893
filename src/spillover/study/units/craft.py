"""The unit of work that makes a shard of changed images: an attack's, or a control's."""

import io
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from spillover.attacks.attackers import Judge, attacker_for, judge_by
from spillover.attacks.loop import Task
from spillover.attacks.recipe import Recipe
from spillover.data.imageset import ImageSet
from spillover.models.classifier import Classifier, to_images
from spillover.models.subjects import subjects_of
from spillover.sources.matched import MatchedModel
from spillover.study.store.manifest import SetRecord
from spillover.study.units.distances import distances
from spillover.study.units.workspace import Workspace
from spillover.support.errors import InputError, blaming_the_model
from spillover.support.progress import Advance
from spillover.support.randomness import Draws
from spillover.support.storage import digest, write_atomically
from spillover.threats.base import Threat

Pixels = NDArray[np.uint8]
Changed = Iterator[tuple[Pixels, dict[str, Any]]]


@dataclass(frozen=True)
class SavedImages:
    """PNG files of a run, with the hashes that they were saved with."""

    files: Sequence[Path]
    digests: Sequence[str]

    def read(self) -> Pixels:
        contents = [file.read_bytes() for file in self.files]
        for file, content, expected in zip(self.files, contents, self.digests, strict=True):
            if digest(content) != expected:
                raise InputError(f"{file} changed during the run. Run the same command again.")
        return np.stack([_decoded(content) for content in contents])


@dataclass(frozen=True)
class CraftUnit:
    """Saves each changed image, then the rows that say so."""

    culprit: str
    weight: float
    workspace: Workspace
    record: SetRecord
    images: ImageSet
    row_keys: list[str]
    inputs: list[Any]
    """What else each image's result depends on, such as its label."""
    maker: "Maker"
    grey: bool

    def read(self) -> Pixels:
        return self.images.read()

    def run(self, clean: Pixels, advance: Advance) -> None:
        files = self.workspace.folder.images(self.record, self.images.ids)
        saving, channels = [], 1 if self.grey else 3
        with ThreadPoolExecutor(torch.get_num_threads(), "writer") as writers:
            for position, (pixels, facts) in enumerate(self.maker.change(clean, self)):
                facts = {"input": self.inputs[position], **facts}
                before, after = clean[position, ..., :channels], pixels[..., :channels]
                saving.append(writers.submit(_save, before, after, files[position], facts))
                advance(1 / len(clean))
        rows = {key: row.result() for key, row in zip(self.row_keys, saving, strict=True)}
        self.workspace.ledger.add(self.record.key, rows)


def _save(clean: Pixels, changed: Pixels, file: Path, facts: dict[str, Any]) -> dict[str, Any]:
    write_atomically(file, png := _encoded(changed))
    return {"png": digest(png), **distances(clean, changed), **facts}


def _encoded(pixels: Pixels) -> bytes:
    png = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    # Perturbed photos repeat nothing, so a search for repeats would only take time.
    image.save(png, "PNG", compress_type=zlib.Z_RLE)
    return png.getvalue()


def _decoded(content: bytes) -> Pixels:
    image = Image.open(io.BytesIO(content))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@dataclass(frozen=True)
class Crafting:
    model: MatchedModel
    recipe: Recipe
    threat: Threat
    targeted: bool
    pool: ImageSet | None
    asked: MatchedModel | None = None
    """The target, for an attack that asks it."""

    def task(self, workspace: Workspace) -> Task:
        pool = workspace.pool(self.pool, self.model) if self.pool else None
        return Task(self.recipe, self.threat, self.targeted, pool, workspace.precision)

    def change(self, clean: Pixels, unit: CraftUnit) -> Changed:
        with blaming_the_model():
            judges = self._judges(unit)
        for rows, judge in judges:
            yield from self._change(clean, unit, rows, judge)

    def _change(self, clean: Pixels, unit: CraftUnit, rows: slice, judge: Judge | None) -> Changed:
        workspace, task, clean = unit.workspace, self.task(unit.workspace), clean[rows]
        draws = Draws.for_images(unit.record.seed, unit.images.ids[rows], workspace.device)
        labels = torch.tensor(unit.inputs[rows], device=workspace.device)
        with blaming_the_model():
            surrogate = partial(workspace.surrogate, self.model)
            scorer = partial(workspace.scorer, self.model)
            attacker = attacker_for(task, surrogate, scorer, judge=judge)
            for chunk in attacker.craft(torch.from_numpy(clean).permute(0, 3, 1, 2), labels, draws):
                facts = {"passes": chunk.passes, "acceleration": attacker.acceleration}
                marks = {
                    "dead_gradient": chunk.dead_gradients,
                    "unanswered": chunk.unanswered,
                    "queries": chunk.queries,
                    "clipped": chunk.clipped,
                }
                for row, pixels in enumerate(as_pixels(chunk.images)):
                    yield pixels, facts | {name: each[row].item() for name, each in marks.items()}

    def _judges(self, unit: CraftUnit) -> Sequence[tuple[slice, Judge | None]]:
        if not (asked := self.asked):
            return [(slice(None), None)]
        turns = unit.workspace.scorer(asked, beside=self.model).turns(subjects_of(unit.images))
        return [(rows, self._judge(asked, classifier)) for rows, classifier in turns]

    def _judge(self, asked: MatchedModel, classifier: Classifier) -> Judge:
        judge = judge_by(classifier, self.targeted)
        # From the surrogate's number for each class to the target's.
        numbers = torch.zeros(self.model.outputs.max() + 1, dtype=torch.int64)
        numbers[self.model.outputs] = torch.from_numpy(asked.outputs)
        return lambda images, labels: judge(images, numbers[labels.cpu()])


@dataclass(frozen=True)
class Noise:
    """Random signs that use the whole budget."""

    threat: Threat

    def change(self, clean: Pixels, unit: CraftUnit) -> Changed:
        images = to_images(clean)
        draws = Draws.for_images(unit.record.seed, unit.images.ids)
        threat = self.threat.placed(images, draws)
        values = draws.fork("noise").uniform(threat.channels(images), *images.shape[2:], low=-1)
        # Under L2, sizes that differ a little decide at random which values are rounded up.
        change = threat.steepest(values.sign() + values / 100) * threat.reach
        for pixels in as_pixels(threat.quantise(images + change, images)):
            yield pixels, {}


@dataclass(frozen=True)
class Shuffling:
    """An attack's perturbations, each moved to another image."""

    donors: ImageSet
    attacked: SavedImages

    def change(self, clean: Pixels, unit: CraftUnit) -> Changed:
        perturbations = self.attacked.read().astype(np.int16) - self.donors.read()
        for pixels in np.clip(clean + perturbations, 0, 255).astype(np.uint8):
            yield pixels, {}


@dataclass(frozen=True)
class Carrying:
    """Images that fooled the targets within a smaller budget, as they are."""

    earlier: SavedImages

    def change(self, clean: Pixels, unit: CraftUnit) -> Changed:
        for pixels in self.earlier.read():
            yield pixels, {}


class Maker(Protocol):
    def change(self, clean: Pixels, unit: CraftUnit) -> Changed:
        """Each image as it is to be saved, with facts for its row."""


def as_pixels(images: torch.Tensor) -> Pixels:
    return images.permute(0, 2, 3, 1).contiguous().numpy()
