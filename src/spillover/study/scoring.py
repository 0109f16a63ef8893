"""The unit of work that scores a shard of images on one target, behind one defence."""

from dataclasses import dataclass

from spillover.data.imageset import ImageSet
from spillover.defences.base import Defence
from spillover.errors import blaming_the_model
from spillover.progress import Advance
from spillover.randomness import Draws
from spillover.study.bench import Bench
from spillover.study.making import Pixels, SavedImages
from spillover.study.models import StudyModel


@dataclass(frozen=True)
class ScoreUnit:
    culprit: str
    weight: float
    bench: Bench
    job: str
    target: StudyModel
    defence: Defence
    helpers: list[StudyModel]
    seed: int
    images: ImageSet | SavedImages
    ids: list[str]
    row_keys: list[str]

    def read(self) -> Pixels:
        return self.images.read()

    def run(self, pixels: Pixels, advance: Advance) -> None:
        draws = Draws.for_images(self.seed, self.ids)
        with blaming_the_model():
            target, *others = self.bench.classifiers(self.target, *self.helpers)
            helpers = dict(zip(self.defence.models, others, strict=True))
            answers = self.defence.predict(target, pixels, draws, helpers)
        answering = self.helpers[0] if self.helpers else self.target
        predictions = answering.in_data_classes(answers, numbered=not self.bench.classes.names)
        self.bench.ledger.add(self.job, dict(zip(self.row_keys, predictions.tolist(), strict=True)))
