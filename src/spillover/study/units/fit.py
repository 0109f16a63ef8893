"""The unit of work that trains a network or fits a HOG pipeline, into the model cache."""

from dataclasses import dataclass
from functools import cached_property

from filelock import FileLock

from spillover import __version__
from spillover.data.scanned import ScannedImages
from spillover.models.runtime.devices import Precision
from spillover.models.training.folder import ModelFolder
from spillover.sources.matched import Untrained
from spillover.support.filenames import slug
from spillover.support.progress import Advance
from spillover.support.storage import cache_folder, key_of, make_in_cache, remove_partial_files


@dataclass(frozen=True)
class FitUnit:
    culprit: str
    model: Untrained
    train: ScannedImages
    device: str | None
    precision: Precision

    @property
    def weight(self) -> float:
        return self.model.trainer.effort

    @cached_property
    def folder(self) -> ModelFolder:
        """Named by all that the fit depends on, so that any study may reuse it."""
        trainer = self.model.trainer
        precision = self.precision if trainer.uses_precision else None
        key = key_of(
            __version__, self.model, (self.train.fingerprint, self.train.set.size), precision
        )
        return ModelFolder(cache_folder() / "models" / f"{slug(trainer.name)}-{key[:20]}")

    def read(self) -> None:
        """Training images are too many to read ahead."""

    def run(self, _inputs: None, advance: Advance) -> None:
        make_in_cache(self.folder.path)
        with FileLock(self.folder.path / ".lock"):
            if not self.folder.complete:
                remove_partial_files(self.folder.path)
                self._fit(advance)

    def _fit(self, advance: Advance) -> None:
        checkpoint = self.folder.path / "checkpoint.pt"
        fit = self.model.trainer.fit
        card, arrays = fit(self.train, self.device, self.precision, checkpoint, advance)
        self.folder.write(card, arrays, self.train.digests)
        checkpoint.unlink(missing_ok=True)
