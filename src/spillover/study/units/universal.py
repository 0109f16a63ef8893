"""Making a set's one pattern from the training images, and laying it on each of the others."""

import io
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from filelock import FileLock

from spillover.attacks.universal import craft_pattern
from spillover.data.imageset import ImageSet
from spillover.models.classifier import to_images
from spillover.study.plan.code_version import code_version
from spillover.study.units.craft import Changed, Crafting, CraftUnit, Pixels, as_pixels
from spillover.support.errors import blaming_the_model
from spillover.support.randomness import Draws, private_global_state
from spillover.support.storage import key_of, write_atomically


@dataclass(frozen=True)
class Universal:
    crafting: Crafting
    examples: ImageSet

    def change(self, clean: Pixels, unit: CraftUnit) -> Changed:
        file = unit.workspace.folder.pattern(unit.record)
        file.parent.mkdir(parents=True, exist_ok=True)
        key = key_of(unit.record.key, code_version())
        with FileLock(file.with_suffix(".lock")):
            if not _holds(file, key):
                self._craft(unit, file, key)
        with np.load(file) as stored:
            pattern = torch.from_numpy(stored["pattern"])
            facts = {"passes": int(stored["passes"]), "dead_gradient": bool(stored["dead"])}
        images = to_images(clean).contiguous()
        threat = self.crafting.threat.placed(
            images, Draws.for_images(unit.record.seed, unit.images.ids)
        )
        for pixels in as_pixels(threat.quantise(threat.with_pattern(pattern, images), images)):
            yield pixels, facts

    def _craft(self, unit: CraftUnit, file: Path, key: str) -> None:
        how, examples, workspace = self.crafting, self.examples, unit.workspace
        aims = examples.labels if examples.target_labels is None else examples.target_labels
        labels = torch.tensor(how.model.outputs[aims], device=workspace.device)
        images = torch.from_numpy(examples.read()).permute(0, 3, 1, 2)
        draws = Draws.for_images(unit.record.seed, examples.ids, workspace.device)
        with blaming_the_model():
            surrogate = workspace.surrogate(how.model)
            with private_global_state(unit.record.seed):
                pattern, passes, dead = craft_pattern(
                    surrogate, how.task(workspace), images, labels, draws
                )
        content = io.BytesIO()
        np.savez(content, pattern=pattern.cpu().numpy(), passes=passes, dead=dead, key=key)
        write_atomically(file, content.getvalue())


def _holds(file: Path, key: str) -> bool:
    try:
        with np.load(file) as stored:
            return str(stored["key"]) == key
    except (OSError, ValueError, KeyError, BadZipFile, EOFError):
        return False
