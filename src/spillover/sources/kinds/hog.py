"""A HOG pipeline by its name. It is fitted into a model folder, and loaded from there."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from spillover.data.classes import Classes
from spillover.data.scanned import ScannedImages
from spillover.models.network import Size
from spillover.models.runtime.devices import Precision
from spillover.models.training.folder import ModelCard
from spillover.sources.interface import Model, Source, Trainer
from spillover.support.errors import InputError, blaming_the_model, unknown
from spillover.support.progress import Advance
from spillover.support.specs import split_settings

# These bring scikit-learn, which a study of networks should not wait for.
if TYPE_CHECKING:
    from spillover.classical.hog import HOG
    from spillover.classical.pipelines import HogPipeline


@dataclass(frozen=True)
class HogSource(Source, Trainer):
    name: str
    pipeline: "HogPipeline"

    is_single_label = needs_training = True
    pretrained = False
    effort, uses_precision = 0.1, False

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        name, settings = split_settings(spec)
        if not (plain := name.lower()).startswith("hog"):
            return None
        from spillover.classical.pipelines import PIPELINES, parse_pipeline

        if plain in PIPELINES:
            return cls(plain, parse_pipeline(plain, settings, spec))
        # A path may begin in the same way.
        if not Path(name.partition(":")[0]).exists():
            raise unknown("HOG target", name, PIPELINES)
        return None

    def _open(self) -> Model:
        raise InputError(
            f"{self.name} has to be fitted: name it as a target of a study with `train`."
        )

    def input_size(self) -> None:
        return None

    @property
    def trainer(self) -> Trainer:
        return self

    @property
    def has_gradients(self) -> bool:
        return self.pipeline.has_gradients

    @property
    def hog(self) -> "HOG":
        return self.pipeline.hog()

    def start(self, classes: Classes, size: Size, images: int) -> tuple[str, None]:
        self.pipeline.check(size, images)
        return "", None

    def fit(
        self,
        images: ScannedImages,
        device: str | None,
        precision: Precision,
        checkpoint: Path,
        advance: Advance,
    ) -> tuple[ModelCard, dict[str, NDArray[Any]]]:
        from spillover.sources.kinds.hog_fitting import fit_pipeline

        with blaming_the_model():
            return fit_pipeline(self.name, self.pipeline, images, device)

    def finish(self) -> None:
        from spillover.sources.kinds.hog_fitting import release_features

        release_features()
