"""Taps that blend in the features of another image. Each adds a forward run a step, and no pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spillover.attacks.parts import Part, Probe, Rows, State, Tap
from spillover.attacks.taps.intermediate import misalignment
from spillover.attacks.through import Through
from spillover.models.sites import MIDDLE, Site
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError
from spillover.support.specs import NonNegative, Probability
from spillover.support.tensors import each_image

_TINY = 1e-7


def _blend(features: Tensor, other: Tensor, weight: Tensor | float) -> Tensor:
    return features + weight * (other - features)


@dataclass(frozen=True)
class ILPD(Tap):
    """F(x) becomes `keep` · F(x) + (1 − `keep`) · F(x₀ + Gaussian(`sigma`)), the latter detached.

    Li et al., "Improving Adversarial Transferability via Intermediate-level Perturbation Decay".
    """

    site: str = MIDDLE
    keep: Probability = 0.1
    sigma: NonNegative = 0.05

    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        return surrogate.sites(self.site)

    def conflict(self, other: Part) -> str | None:
        return misalignment(other)

    def refresh(self, probe: Probe, state: State) -> None:
        noise = state.fresh_draws(self.name).normal(*state.clean.shape[1:])
        state.memory[self.name] = probe.features(state.clean.add(noise, alpha=self.sigma))

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        return _blend(features, rows.state.memory[self.name][rows.site][rows.image], 1 - self.keep)


@dataclass(frozen=True)
class CFM(Tap):
    """With probability p, a layer blends in a partner's clean output, by U(0, `weight`) a channel.

    That is each linear layer, and each convolution at a quarter of the input's side or less. An
    image has a new partner from the pool at each step.

    Byun et al., "Introducing Competition to Boost the Transferability of Targeted Adversarial
    Examples through Clean Feature Mixup".
    """

    p: Probability = 0.1
    weight: Probability = 0.75

    @property
    def needs_pool(self) -> bool:
        return True

    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        sites = [
            layout.site(call.path, call.number)
            for layout in surrogate.layouts
            for call in layout.calls
            # A layer that works on windows or patches has several rows for each image.
            if call.linear and call.output_shape[0] == 1
            if isinstance(layout.modules[call.path], torch.nn.Linear)
            or 4 * min(call.output_shape[2:]) <= layout.input_side
        ]
        if not sites:
            raise InputError(
                f"{self.name} finds no layer to blend in this surrogate. Choose another."
            )
        return sites

    def conflict(self, other: Part) -> str | None:
        if isinstance(other, Through) and other.moves_pixels:
            return "this defence changes the size of the feature maps"
        return None

    def partners(self, state: State) -> Tensor:
        """The images whose features this step blends in."""
        assert state.pool is not None
        return state.pool.partners(state.labels, state.fresh_draws(self.name))

    def partner_of(self, rows: Rows) -> Tensor:
        """Each row's position among those."""
        return rows.image

    def refresh(self, probe: Probe, state: State) -> None:
        # The last step's features would double the memory that this takes.
        state.memory.pop(self.name, None)
        state.memory[self.name] = probe.features(self.partners(state))

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        return self._mix(features, rows, each_image(rows.draws.uniform() < self.p, features))

    def _mix(self, features: Tensor, rows: Rows, mixed: Tensor) -> Tensor:
        # A GPU would lose more by waiting for this answer than by blending.
        if mixed.is_cpu and not mixed.any():
            return features
        shape, channels = [1] * (features.ndim - 1), 0 if features.ndim == 4 else -1
        shape[channels] = features.shape[1:][channels]
        weights = rows.draws.uniform(*shape, high=self.weight) * mixed
        other = rows.state.memory[self.name][rows.site][self.partner_of(rows)]
        return _blend(features, other, weights).to(features.dtype)


@dataclass(frozen=True)
class FTM(CFM):
    """CFM on z + `beta` · ‖z‖ · Δz/‖Δz‖, where each image learns a Δz for each layer.

    A layer that mixes also takes Δz ← Δz − ∇L, from the same backward pass as the image's step.

    Liang et al., "Improving Transferable Targeted Attacks with Feature Tuning Mixup".
    """

    beta: NonNegative = 0.01

    def conflict(self, other: Part) -> str | None:
        return "it holds cfm already" if isinstance(other, CFM) else super().conflict(other)

    def refresh(self, probe: Probe, state: State) -> None:
        super().refresh(probe, state)
        tunings = state.memory.setdefault("ftm.tunings", {})
        for site, features in state.memory[self.name].items():
            old = tunings.get(site)
            new = torch.zeros_like(features) if old is None else old.detach() - old.grad
            tunings[site] = new.requires_grad_()

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        mixed = each_image(rows.draws.uniform() < self.p, features)
        tuning = rows.state.memory["ftm.tunings"][rows.site][rows.image]
        own, learned = (x.detach().to(tuning).flatten(1).norm(dim=1) for x in (features, tuning))
        scale = each_image(self.beta * own / (learned + _TINY), features)
        tuned = features + scale * tuning.where(mixed, tuning.detach())
        return self._mix(tuned.to(features.dtype), rows, mixed)
