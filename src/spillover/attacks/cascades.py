"""Attacks that try others in turn, on the images that still stand."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from spillover.attacks.limits import MOST_QUERIES, Copies, Steps
from spillover.attacks.parts import Cascade, Part
from spillover.threats.base import Threat

QUICK_STEPS = 3


@dataclass(frozen=True)
class AutoAttack(Cascade):
    """APGD-CE, APGD-DLR and FAB toward each of the nearest `rivals`, then Square.

    Three steps of APGD come first, and spare the rest on images that are easy to fool. With
    `draws`, gradients are averaged over that many passes through a random model.
    Example: `autoattack:rivals=3,fab=false,queries=0`.

    Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
    Parameter-free Attacks".
    """

    steps: Steps = 100
    rivals: Annotated[int, Field(ge=0, le=1000)] = 9
    fab: bool = True
    queries: Annotated[int, Field(ge=0, le=MOST_QUERIES)] = 5000
    draws: Copies = 1

    def conflict(self, other: Part) -> str | None:
        return "it is a fixed list of attacks"

    def unfit_for(self, threat: type[Threat]) -> str | None:
        return "needs fab=false for a patch" if self.fab and not threat.is_ball else None

    def stages(self, rest: Any, classes: int, targeted: bool) -> Sequence[str]:
        rivals = [0] if targeted else range(1, min(self.rivals, classes - 1) + 1)
        stages = [("apgd", f"steps={QUICK_STEPS}"), ("apgd", f"steps={self.steps}")]
        for attack in ("apgd+dlr", "fab") if self.fab else ("apgd+dlr",):
            stages += [(attack, f"steps={self.steps},rival={rival}") for rival in rivals]
        specs = [f"{name}+repeat:{settings},draws={self.draws}" for name, settings in stages]
        return [*specs, f"square:queries={self.queries}"] if self.queries else specs

    def most_passes(self, rest: float) -> float:
        runs = 1 + self.rivals * (2 if self.fab else 1)
        return self.draws * (QUICK_STEPS + 1 + runs * (self.steps + 1)) + self.queries / 2

    @property
    def verdicts(self) -> int:
        return self.draws

    def in_words(self) -> str:
        aimed = "targeted APGD-DLR and FAB" if self.fab else "targeted APGD-DLR"
        rivals = f"up to {self.rivals} nearest classes" if self.rivals > 1 else "the nearest class"
        square = f", then Square with {self.queries:,} queries" if self.queries else ""
        return f"APGD-CE, and {aimed} toward {rivals}, for {self.steps} steps each{square}"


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
