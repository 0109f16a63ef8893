"""The unit of work that scores a shard of images on one target, behind one defence."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spillover.data.imageset import ImageSet
from spillover.defences.base import Defence
from spillover.defences.catalogue import blaming_the_defence
from spillover.models.subjects import Exchange, Subject
from spillover.sources.matched import MatchedModel
from spillover.study.store.ledger import replies_of
from spillover.study.units.craft import Pixels, SavedImages
from spillover.study.units.workspace import Workspace
from spillover.support.errors import blaming_the_model
from spillover.support.progress import Advance
from spillover.support.randomness import Draws

Team = tuple[str, ...]
_TEAM_BYTES = 512 * 2**20


def teams(models: Iterable[MatchedModel]) -> list[Team]:
    """The names of the models that are loaded together, and take turns at each shard.

    Decoding an image takes longer than most HOG pipelines need to score it, so those that follow
    each other share the decoding, as far as they fit in memory. Any other model is alone.
    """
    found: list[Team] = []
    held = math.inf
    for model in models:
        size = model.source.bytes_in_a_team
        if (held := held + size) > _TEAM_BYTES:
            found.append(())
            held = size
        found[-1] += (model.name,)
    return found


@dataclass(frozen=True)
class Shard:
    """Images that are decoded once for all the units that score them."""

    images: ImageSet | SavedImages
    subjects: list[Subject]
    row_keys: list[str]

    @property
    def ids(self) -> list[str]:
        return [subject.id for subject in self.subjects]

    @cached_property
    def pixels(self) -> Pixels:
        return self.images.read()


@dataclass(frozen=True)
class ScoreUnit:
    culprit: str
    weight: float
    workspace: Workspace
    job: str
    target: MatchedModel
    team: Team
    defence: Defence
    defence_name: str
    helpers: list[MatchedModel]
    seed: int
    shard: Shard

    def read(self) -> Pixels:
        return self.shard.pixels

    def run(self, pixels: Pixels, advance: Advance) -> None:
        draws = Draws.for_images(self.seed, self.shard.ids)
        found, said = [], dict[str, Exchange]()
        with blaming_the_model():
            loaded = (*self.team, *self.defence.models)
            target, *others = self.workspace.classifiers(loaded, self.target, *self.helpers)
            helpers = dict(zip(self.defence.models, others, strict=True))
            for turn, asked in target.turns(self.shard.subjects):
                with blaming_the_defence(self.defence_name):
                    found.append(self.defence.predict(asked, pixels[turn], draws[turn], helpers))
                if exchange := asked.exchange():
                    said |= dict.fromkeys(self.shard.row_keys[turn], exchange)
        if said:
            self.workspace.ledger.add(replies_of(self.job), said)
        answering = self.helpers[0] if self.helpers else self.target
        answers = answering.source.as_classes(np.concatenate(found), self.shard.ids)
        predictions = answering.in_data_classes(answers, numbered=not self.workspace.classes.names)
        rows = zip(self.shard.row_keys, predictions.tolist(), strict=True)
        self.workspace.ledger.add(self.job, dict(rows))
