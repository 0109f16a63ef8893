"""Attacks that try others in turn, on the images that still stand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from spillover.attacks.limits import MOST_QUERIES, Copies, Steps
from spillover.attacks.parts import Cascade, Part
from spillover.threats.base import Threat

QUICK_STEPS = 3
_TRIAL_QUERIES = 200
# Shares of the fall in an image's margin that APGD brought about.
_NEARLY_FOOLED, _AS_GOOD = 0.1, 0.9


@dataclass(frozen=True)
class AutoAttack(Cascade):
    """APGD-CE, APGD-DLR and FAB toward each of the nearest `rivals`, then Square.

    Three steps of APGD come first, and spare the rest on images that are easy to fool. With
    `draws`, gradients are averaged over that many passes through a random model.

    FAB and the full Square are kept for the images that APGD nearly fooled, and those on which
    a short Square does about as well as APGD, as where gradients are masked. With
    `exhaustive=true`, every image that still stands meets them.
    Example: `autoattack:rivals=3,fab=false,queries=0`.

    Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
    Parameter-free Attacks".
    """

    steps: Steps = 100
    rivals: Annotated[int, Field(ge=0, le=1000)] = 9
    fab: bool = True
    queries: Annotated[int, Field(ge=0, le=MOST_QUERIES)] = 5000
    draws: Copies = 1
    exhaustive: bool = False

    def conflict(self, other: Part) -> str | None:
        return "it is a fixed list of attacks"

    def unfit_for(self, threat: type[Threat]) -> str | None:
        return "needs fab=false for a patch" if self.fab and not threat.is_ball else None

    def stages(self, rest: Any, classes: int, targeted: bool) -> Sequence[str]:
        rivals = [0] if targeted else range(1, min(self.rivals, classes - 1) + 1)

        def by_gradients(name: str, settings: str) -> str:
            return f"{name}+repeat:{settings},draws={self.draws}"

        aimed = [f"steps={self.steps},rival={rival}" for rival in rivals]
        specs = [by_gradients("apgd", f"steps={steps}") for steps in (QUICK_STEPS, self.steps)]
        specs += [by_gradients("apgd+dlr", settings) for settings in aimed]
        specs += [f"square:queries={_TRIAL_QUERIES}"] if self._spares else []
        specs += [by_gradients("fab", settings) for settings in aimed] if self.fab else []
        return [*specs, f"square:queries={self.queries}"] if self.queries else specs

    @property
    def _spares(self) -> bool:
        """A random model's margins are too unsteady to judge by."""
        return self.queries > _TRIAL_QUERIES and self.draws == 1 and not self.exhaustive

    def worth_trying(
        self, stage: Any, clean: Callable[[], Tensor], tried: Sequence[tuple[Any, Tensor]]
    ) -> Tensor | bool:
        by_queries = [margins for spec, margins in tried if spec.startswith("square")]
        if not (self._spares and by_queries):
            return True
        left = torch.stack([m for spec, m in tried if spec.startswith("apgd")]).amin(0)
        fall = clean() - left
        return ~((left > _NEARLY_FOOLED * fall) & (clean() - by_queries[0] < _AS_GOOD * fall))

    def most_passes(self, rest: float) -> float:
        runs = 1 + self.rivals * (2 if self.fab else 1)
        return (
            self.draws * (QUICK_STEPS + 1 + runs * (self.steps + 1))
            + (self.queries + _TRIAL_QUERIES * self._spares) / 2
        )

    @property
    def verdicts(self) -> int:
        return self.draws

    def in_words(self) -> str:
        aimed = "targeted APGD-DLR and FAB" if self.fab else "targeted APGD-DLR"
        rivals = f"up to {self.rivals} nearest classes" if self.rivals > 1 else "the nearest class"
        square = f", then Square with {self.queries:,} queries" if self.queries else ""
        spared = ". FAB and Square were kept for the images that they might fool"
        steps = f"for {self.steps} steps each{square}{spared if self._spares else ''}"
        return f"APGD-CE, and {aimed} toward {rivals}, {steps}"


@dataclass(frozen=True)
class Ask(Cascade):
    """Run the rest of the attack, ask the target, and try again with new draws where it was right.

    It needs only the target's labels, and a random attack. Example: `strong-10+ask:rounds=20`.

    After the baseline of Brau et al., "TransferBench: Benchmarking Ensemble-based Black-box
    Transfer Attacks".
    """

    rounds: Annotated[int, Field(ge=1, le=10_000)] = 10

    asks_the_target = True

    def stages(self, rest: Any, classes: int, targeted: bool) -> Sequence[Any]:
        return [rest] * self.rounds

    def most_passes(self, rest: float) -> float:
        return self.rounds * rest

    @property
    def queries_of_target(self) -> int:
        return self.rounds
