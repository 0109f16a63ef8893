"""An attack: parts, and the schedule of the loop that runs them."""

import math
from dataclasses import dataclass, replace
from typing import Any

from spillover.attacks.objectives import CrossEntropy
from spillover.attacks.parts import Objective, Part, Pool, Query, Search, Tap, Update
from spillover.attacks.through import Through
from spillover.attacks.updates import Momentum
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate
from spillover.specs import Count, Positive

Calibration = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Schedule:
    steps: Count = 10
    step: Positive | None = None
    """α, with pixels in [0, 1]. Without it, α is `relative_step` times ε, or else ε / steps."""
    relative_step: Positive | None = None
    random_start: bool = False

    def step_size(self, eps: float) -> float:
        return self.step or eps * (self.relative_step or 1 / self.steps)


@dataclass(frozen=True)
class Recipe:
    """For example, `Recipe((DIM(), TIM(), Momentum()), Schedule(steps=16))`."""

    parts: tuple[Part, ...] = ()
    schedule: Schedule = Schedule()

    @property
    def search(self) -> Search | None:
        return next((part for part in self.parts if isinstance(part, Search)), None)

    @property
    def query(self) -> Query | None:
        return next((part for part in self.parts if isinstance(part, Query)), None)

    @property
    def through(self) -> Through | None:
        return next((part for part in self.parts if isinstance(part, Through)), None)

    @property
    def cost(self) -> float:
        """Roughly the gradient passes for each image; a query counts as half of one."""
        return self.query.queries / 2 if self.query else self.copies * self.schedule.steps

    @property
    def copies(self) -> int:
        return math.prod(part.copies for part in self.parts)

    @property
    def taps(self) -> list[Tap]:
        return [part for part in self.parts if isinstance(part, Tap)]

    def tap_sites(self, surrogate: Surrogate) -> list[tuple[Tap, Site]]:
        return [(tap, site) for tap in self.taps for site in tap.sites(surrogate)]

    @property
    def objective(self) -> Objective:
        return next((p for p in self.parts if isinstance(p, Objective)), CrossEntropy())

    @property
    def updates(self) -> list[Update]:
        """Momentum comes last, so that it accumulates what the other updates made."""
        updates = [part for part in self.parts if isinstance(part, Update)]
        return sorted(updates, key=lambda update: isinstance(update, Momentum))

    @property
    def needs_pool(self) -> bool:
        return any(part.needs_pool for part in self.parts)

    def calibrate(self, surrogate: Surrogate, pool: Pool | None) -> Calibration:
        """The settings that parts work out from the surrogate, by part."""
        found = {part.name: part.calibrate(surrogate, pool) for part in self.parts if pool}
        return {name: settings for name, settings in found.items() if settings}

    def calibrated(self, calibration: Calibration) -> "Recipe":
        parts: list[Any] = list(self.parts)
        return replace(
            self,
            parts=tuple(
                replace(part, **calibration[part.name]) if part.name in calibration else part
                for part in parts
            ),
        )
