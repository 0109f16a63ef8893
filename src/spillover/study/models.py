"""A study's models, as units of work know them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from spillover.data.classes import Classes
from spillover.errors import ModelError
from spillover.fingerprint import fingerprint
from spillover.models.files import ModelFile
from spillover.models.loading import NamedNetwork
from spillover.plugins import Plugin
from spillover.study.manifest import OTHER_CLASS, ModelRecord
from spillover.study.sources import Joined, Live, Loadable, NamedPipeline, load


@dataclass(frozen=True)
class StudyModel:
    """Small enough to send to a worker, which loads the model from `source`."""

    record: ModelRecord
    source: Loadable
    classes: Classes = field(repr=False)
    outputs: NDArray[np.int64] = field(repr=False)
    """The model's output index for each of the data's classes."""
    weights: str | None = None
    """A hash of a network's weights, to notice a file that changes during the run."""
    identities: frozenset[str] = frozenset()
    """Models that share one of these are the same, or hold the same network."""
    background: int = 0
    """1 for a model whose first output stands for none of its `classes`."""

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def runs_users_code(self) -> bool:
        return _runs_users_code(self.source)

    def load(self) -> Any:
        model = load(self.source)
        if self.weights and weights_digest(model) != self.weights:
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

    source: NamedNetwork | NamedPipeline
    start: str
    """A hash of what training starts from."""


def _runs_users_code(source: Loadable) -> bool:
    if isinstance(source, Joined):
        return any(map(_runs_users_code, source.members))
    return source.trusted if isinstance(source, ModelFile) else isinstance(source, Plugin | Live)


def weights_digest(model: nn.Module) -> str:
    """Without their names, so that a wrapped network is recognised."""
    return fingerprint([v for v in model.state_dict().values() if isinstance(v, torch.Tensor)])
