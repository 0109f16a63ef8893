"""Objectives on the embedding: an encoder's, or the input of a classifier's last layer.

Each raises a cosine to a goal, as the mean over an ensemble's members, so their embeddings may
differ in length. The goals come from forward runs, which are no passes.
"""

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.attacks.parts import FeatureObjective, Probe, Rows, State
from spillover.attacks.probe import Features
from spillover.attacks.views.windows import Crop
from spillover.models.encoders.head import EMBEDDING
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError
from spillover.support.tensors import each_image, mean_size


@dataclass(frozen=True)
class _TowardGoal(FeatureObjective, ABC):
    """`state.memory[self.name]` holds each image's goal at each site, as a unit vector."""

    site: str = EMBEDDING

    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        return surrogate.sites(self.site)

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        goals: Features = rows.state.memory[self.name]
        goal = goals[rows.site][rows.image]
        return (F.normalize(features.flatten(1).to(goal.dtype)) * goal).sum(1) / len(goals)


def _embedded(probe: Probe, images: Tensor) -> Features:
    return {site: F.normalize(found.flatten(1)) for site, found in probe.features(images).items()}


@dataclass(frozen=True)
class Embedding(_TowardGoal):
    """Lowers the cosine to the clean image's embedding, which needs no label.

    In a targeted attack, it raises the cosine to the class's vector: its prompt's embedding, the
    mean of its gallery images, or its weights in the last layer less those of the mean class.
    Example: `strong-50+embedding`.
    """

    def prepare(self, probe: Probe, state: State) -> None:
        clean = _embedded(probe, state.clean)
        if state.targeted:
            state.memory[self.name] = {
                site: self._class_vectors(probe, member, clean[site], state.labels)
                for member, site in enumerate(probe.sites)
            }
        else:
            noise = state.fresh_draws(self.name).uniform(*state.clean.shape[1:], low=-1)
            nearby = _embedded(probe, state.clean + state.pixel_eps * noise)
            state.memory["embedding.starts"] = clean, nearby

    def refresh(self, probe: Probe, state: State) -> None:
        if not state.targeted:
            # At the clean image the cosine peaks and has no slope, so a noisy copy stands in.
            clean, nearby = state.memory["embedding.starts"]
            moved = each_image(mean_size(state.images - state.clean) > 0, clean[probe.sites[0]])
            goals = {site: -clean[site].where(moved, nearby[site]) for site in clean}
            state.memory[self.name] = goals

    def _class_vectors(self, probe: Probe, member: int, like: Tensor, labels: Tensor) -> Tensor:
        vectors = probe.surrogate.class_vectors(member)
        if vectors is None or vectors.shape[1] != like.shape[1]:
            raise InputError(
                f"{self.name} finds no vector for the class to reach at the site {self.site!r} of "
                "this surrogate. Aim at an image with imitate, or use a loss on the logits."
            )
        return F.normalize(vectors[labels].to(like))


@dataclass(frozen=True)
class Imitate(_TowardGoal):
    """Raises the cosine to the embedding of one image from the pool, which stays the same.

    That is of the class to reach or, in an untargeted attack, of any class but the true one. If
    `cropped`, each step aims at a new random crop of it.
    """

    cropped: bool = False

    @property
    def needs_pool(self) -> bool:
        return True

    def prepare(self, probe: Probe, state: State) -> None:
        assert state.pool is not None
        fitting = (state.pool.labels == state.labels[:, None]) == state.targeted
        if not (served := fitting.any(1)).all():
            raise InputError(self._lacking(state, int(state.labels[~served][0])))
        lots = state.draws.fork(self.name).uniform(len(state.pool.labels))
        state.memory["imitate.images"] = images = state.pool.images[(lots + fitting).argmax(1)]
        if not self.cropped:
            state.memory[self.name] = _embedded(probe, images)

    @torch.no_grad()
    def refresh(self, probe: Probe, state: State) -> None:
        if self.cropped:
            images, draws = state.memory["imitate.images"], state.fresh_draws(self.name, "crop")
            state.memory[self.name] = _embedded(probe, Crop().cropped(images, draws))

    def _lacking(self, state: State, label: int) -> str:
        source = "The pool is the first 64 images of --train, or 64 of --data; in Python, `pool`."
        if not state.targeted:
            return f"{self.name} needs an image of another class than {label} to aim at. {source}"
        return (
            f"{self.name} needs an image of the class to reach, {label}, and the pool has none. "
            f"{source} To aim at the class itself, join embedding, as in m-attack+embedding."
        )
