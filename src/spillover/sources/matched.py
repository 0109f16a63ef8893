"""A model whose classes have been matched with the data's, as units of work know it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from spillover.data.classes import Classes
from spillover.models.non_classes import OTHER_CLASS
from spillover.sources.interface import Model, Source, Trainer
from spillover.sources.record import ModelRecord
from spillover.support.errors import ModelError


@dataclass(frozen=True)
class MatchedModel:
    """Small enough to send to a worker, which loads the model from `source`."""

    record: ModelRecord
    source: Source
    classes: Classes = field(repr=False)
    outputs: NDArray[np.int64] = field(repr=False)
    """The model's output index for each of the data's classes."""
    weights: str | None = None
    """A hash of a network's weights, to notice a file that changes during the run."""
    identities: frozenset[str] = frozenset()
    """Models that share one of these are the same, or hold the same network."""
    background: int = 0
    """1 for a model whose first output stands for none of its `classes`."""
    deployed: bool = False
    """Whether attacks pass whatever hides its gradients."""

    @property
    def name(self) -> str:
        return self.record.name

    def load(self) -> Model:
        model = self.source.load()
        if self.weights and model.weights() != self.weights:
            raise ModelError("its weights changed after the run began")
        return model

    def in_data_classes(self, predictions: NDArray[np.int64], numbered: bool) -> NDArray[np.int64]:
        """Predictions as the data's class indices. Numbered data may lack the last classes."""
        # One place more, for a function's answer that is none of its classes.
        table = np.full(self.background + self.classes.count + 1, OTHER_CLASS)
        own = self.background + np.arange(self.classes.count)
        in_order = np.array_equal(self.outputs, own[: len(self.outputs)])
        known = own if numbered and in_order else self.outputs
        table[known] = np.arange(len(known))
        # An abstention and a missing answer are stored under the numbers that they come with.
        return np.where(predictions < 0, predictions, table[predictions.clip(min=0)])


@dataclass(frozen=True)
class Untrained:
    """A model that the study has to train or fit first."""

    trainer: Trainer
    start: str
    """A hash of what training starts from."""
