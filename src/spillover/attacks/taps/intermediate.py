"""Objectives on a middle feature map F. Each prepares a direction W, and raises ⟨W, F(x)⟩."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from spillover.attacks.limits import Copies, Steps
from spillover.attacks.objectives import CrossEntropy, own_score
from spillover.attacks.parts import FeatureObjective, Part, Probe, Rows, State, View
from spillover.attacks.probe import Features
from spillover.models.sites import MIDDLE, Site
from spillover.models.surrogate import Surrogate
from spillover.support.specs import NonNegative, Positive, Probability
from spillover.threats.l2 import L2

_unit = L2(1).steepest


def misalignment(other: Part) -> str | None:
    """The conflict of a part that compares feature maps position by position."""
    if isinstance(other, View) and other.moves_pixels:
        return "a view that moves pixels misaligns the feature maps of the unmoved image"
    return None


@dataclass(frozen=True)
class Projection(FeatureObjective, ABC):
    site: str = MIDDLE

    @abstractmethod
    def direction(self, probe: Probe, state: State) -> Features: ...

    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        return surrogate.sites(self.site)

    def conflict(self, other: Part) -> str | None:
        return misalignment(other)

    def prepare(self, probe: Probe, state: State) -> None:
        state.memory[self.name] = self.direction(probe, state)

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        weights: Tensor = rows.state.memory[self.name][rows.site][rows.image]
        return (weights * features).flatten(1).sum(1)


@dataclass(frozen=True)
class ILA(Projection):
    """W = F(x′) − F(x₀), where x′ comes from `guide_steps` of BIM, which are its extra passes.

    Huang et al., "Enhancing Adversarial Example Transferability with an Intermediate Level Attack".
    """

    guide_steps: Steps = 10

    @property
    def preparation(self) -> int:
        return self.guide_steps

    def direction(self, probe: Probe, state: State) -> Features:
        threat, guide = state.threat, state.clean
        for _ in range(self.guide_steps):
            step = threat.steepest(_loss_gradient(probe, guide, state))
            guide = threat.project(guide + threat.reach / self.guide_steps * step, state.clean)
        clean = probe.features(state.clean)
        return {site: moved - clean[site] for site, moved in probe.features(guide).items()}


@dataclass(frozen=True)
class Importance(Projection, ABC):
    """Suppresses the features that support the true class, or raises those of the class to reach.

    W is the gradient of that class's score with respect to F, summed over `points` images and
    scaled to length 1. Each point is an extra pass.
    """

    points: Copies = 30

    @abstractmethod
    def images(self, probe: Probe, state: State) -> Iterable[Tensor]: ...

    @property
    def preparation(self) -> int:
        return self.points

    def scores(self, logits: Tensor) -> Tensor:
        return logits

    def direction(self, probe: Probe, state: State) -> Features:
        def score(logits: Tensor) -> Tensor:
            return own_score(self.scores(logits), state.labels)

        totals: Features = {}
        for images in self.images(probe, state):
            for site, gradient in probe.feature_gradients(images, score).items():
                totals[site] = gradient + totals.get(site, 0)
        return {site: _unit(total if state.targeted else -total) for site, total in totals.items()}


@dataclass(frozen=True)
class FIA(Importance):
    """The logit's gradient, over copies with the share `drop` of their values set to 0.

    Wang et al., "Feature Importance-aware Transferable Adversarial Attacks".
    """

    drop: Probability = 0.3

    def images(self, probe: Probe, state: State) -> Iterator[Tensor]:
        for _ in range(self.points):
            lots = state.fresh_draws(self.name).uniform(*state.clean.shape[1:])
            yield state.clean * (lots >= self.drop)


@dataclass(frozen=True)
class NAA(Importance):
    """The probability's gradient at each (i / `points`) · (x₀ + Gaussian(`sigma`)), unclipped.

    Zhang et al., "Improving Adversarial Transferability via Neuron Attribution-Based Attacks".
    """

    sigma: NonNegative = 0.1

    def scores(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def images(self, probe: Probe, state: State) -> Iterator[Tensor]:
        for i in range(1, self.points + 1):
            noise = state.fresh_draws(self.name).normal(*state.clean.shape[1:])
            yield state.clean.add(noise, alpha=self.sigma) * (i / self.points)


@dataclass(frozen=True)
class BFA(Importance):
    """The logit's gradient at each z ← x₀ + `radius` · g(z)/‖g(z)‖₂, so a point takes two passes.

    Wang et al., "Improving the Transferability of Adversarial Examples through Black-Box Feature
    Attacks".
    """

    site: str = f"layer2.1|{MIDDLE}"
    radius: Positive = 28.0

    @property
    def preparation(self) -> int:
        return 2 * self.points

    def images(self, probe: Probe, state: State) -> Iterator[Tensor]:
        point = state.clean
        for _ in range(self.points):
            point = state.clean + self.radius * _unit(_loss_gradient(probe, point, state))
            yield point


def _loss_gradient(probe: Probe, images: Tensor, state: State) -> Tensor:
    found = probe.gradient(images, lambda z: CrossEntropy()(z, state.labels, state.targeted))
    return found.nan_to_num(0, 0, 0)
