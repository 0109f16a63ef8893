"""The unit of work that trains a network or fits a HOG pipeline, into the model cache."""

from dataclasses import dataclass
from functools import cached_property

from filelock import FileLock

from spillover import __version__
from spillover.errors import blaming_the_model
from spillover.models.devices import Precision, choose_device
from spillover.models.stored import ModelCard, ModelFolder
from spillover.models.training import train_network
from spillover.progress import Advance
from spillover.storage import cache_folder, key_of, remove_partial_files
from spillover.study.folder import slug
from spillover.study.images import Images
from spillover.study.models import Untrained
from spillover.study.sources import NamedPipeline

_DECODED_AT_ONCE = 1024


@dataclass(frozen=True)
class FitUnit:
    culprit: str
    model: Untrained
    train: Images
    device: str | None
    precision: Precision
    weight: float = 1

    @cached_property
    def folder(self) -> ModelFolder:
        """Named by all that the fit depends on, so that any study may reuse it."""
        source = self.model.source
        precision = None if isinstance(source, NamedPipeline) else self.precision
        data = self.train.record().fingerprint, self.train.set.size
        key = key_of(__version__, self.model, data, precision)
        return ModelFolder(cache_folder() / "models" / f"{slug(source.name)}-{key[:20]}")

    def run(self, advance: Advance) -> None:
        self.folder.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.path / ".lock"):
            if not self.folder.complete:
                remove_partial_files(self.folder.path)
                self._fit(advance)

    def _fit(self, advance: Advance) -> None:
        source, images = self.model.source, self.train.set
        checkpoint = self.folder.path / "checkpoint.pt"
        if isinstance(source, NamedPipeline):
            batches = (batch.read() for batch in images.batches(_DECODED_AT_ONCE))
            with blaming_the_model():
                arrays = source.pipeline.fit(batches, images.labels)
            card = ModelCard(
                kind="hog",
                architecture=source.name,
                settings=source.settings,
                input_size=images.size,
                classes=images.classes,
                training=f"fitted on {len(images):,} images",
            )
        else:
            device = choose_device(self.device)
            with blaming_the_model(sparing=OSError):
                card, arrays = train_network(
                    source, images, device, self.precision, checkpoint, advance
                )
        self.folder.write(card, arrays, self.train.digests)
        checkpoint.unlink(missing_ok=True)
