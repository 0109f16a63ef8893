"""An attack: parts, and the schedule of the loop that runs them."""

import math
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Annotated, Any

from spillover.attacks import limits
from spillover.attacks.objectives import CrossEntropy
from spillover.attacks.parts import (
    Cascade,
    Estimator,
    FeatureObjective,
    Objective,
    Part,
    Pool,
    Query,
    Search,
    Sited,
    Tap,
    Update,
    View,
    Whole,
)
from spillover.attacks.through import Through
from spillover.models.sites import Site
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError
from spillover.support.specs import SMALL, Positive, configure, setting_names

LOOP = "loop"
Calibration = dict[str, dict[str, Any]]
_KINDS = (View, Tap, Objective, FeatureObjective, Estimator, Update, Search, Query, Whole, Cascade)


@dataclass(frozen=True)
class Schedule:
    steps: limits.Steps = 10
    step: Annotated[Positive, SMALL] | None = None
    """α, with pixels in [0, 1]. Without it, α is `relative_step` times ε, or else ε / steps."""
    relative_step: Annotated[Positive, SMALL] | None = None
    random_start: bool = False

    def step_size(self, eps: float) -> float:
        return self.step or eps * (self.relative_step or 1 / self.steps)

    def with_steps(self, steps: int) -> "Schedule":
        """A relative step grows where fewer steps would no longer reach ε."""
        if self.relative_step and steps < self.steps:
            return replace(self, steps=steps, relative_step=max(self.relative_step, 1 / steps))
        return replace(self, steps=steps)


@dataclass(frozen=True)
class Recipe:
    """For example, `Recipe((DIM(), TIM(), Momentum()), Schedule(steps=16))`."""

    parts: tuple[Part, ...] = ()
    schedule: Schedule = Schedule()

    def __post_init__(self) -> None:
        for part in self.parts:
            if not isinstance(part, _KINDS):
                raise InputError(
                    f"{part!r} is not an attack. Give a Recipe, or an instance of one of the kinds "
                    "of part in spillover.attacks.parts, such as View, or a function "
                    "(model, images, labels, eps)."
                )
        for part, other in permutations(self.parts, 2):
            if part.name == other.name:
                raise InputError(f"The attack holds {part.name} twice. Name it once.")
            if reason := _conflict(part, other):
                raise InputError(f"{part.name} cannot join {other.name}: {reason}. Keep one.")

    def _of_kind(self, kind: Any) -> list[Any]:
        found = (part for part in self.parts if isinstance(part, kind))
        return sorted(found, key=lambda part: part.order)

    @property
    def views(self) -> list[View]:
        return self._of_kind(View)

    @property
    def taps(self) -> list[Sited]:
        """The parts that need sites in the surrogate."""
        return self._of_kind(Sited)

    @property
    def objective(self) -> Objective:
        return next(iter(self._of_kind(Objective)), CrossEntropy())

    @property
    def estimators(self) -> list[Estimator]:
        """From the inside out."""
        return self._of_kind(Estimator)

    @property
    def updates(self) -> list[Update]:
        return self._of_kind(Update)

    @property
    def search(self) -> Search | None:
        return next(iter(self._of_kind(Search)), None)

    @property
    def query(self) -> Query | None:
        return next(iter(self._of_kind(Query)), None)

    @property
    def whole(self) -> Whole | None:
        return next(iter(self._of_kind(Whole)), None)

    @property
    def cascade(self) -> Cascade | None:
        return next(iter(self._of_kind(Cascade)), None)

    def without(self, part: Part) -> "Recipe":
        return replace(self, parts=tuple(other for other in self.parts if other is not part))

    @property
    def queries(self) -> int:
        """The most that an attacker without the weights asks of a model, for each image."""
        if self.query:
            return self.query.queries
        return self.cascade.queries_of_target if self.cascade else 0

    @property
    def through(self) -> Through | None:
        return next(iter(self._of_kind(Through)), None)

    @property
    def needs_pool(self) -> bool:
        return any(part.needs_pool for part in self.parts)

    @property
    def copies(self) -> int:
        return math.prod(part.copies for part in self.parts)

    @property
    def cost(self) -> float:
        """The gradient passes for each image and network; a query counts as half of one.

        A `Whole` attack's is known only once it has run, so this is a guess at it.
        """
        if self.query:
            return self.query.queries / 2
        if self.cascade:
            return self.cascade.most_passes(self.without(self.cascade).cost)
        return self._preparation + self._passes_a_step * (self.schedule.steps + self._extra_steps)

    @property
    def _passes_a_step(self) -> int:
        gradients = math.prod(estimator.calls for estimator in self.estimators)
        return self.copies * gradients + sum(part.refreshing for part in self.parts)

    @property
    def _preparation(self) -> int:
        return sum(part.preparation for part in self.parts)

    @property
    def _extra_steps(self) -> int:
        return self.search.extra_steps if self.search else 0

    def settings(self) -> dict[str, Any]:
        """Each part's name, and every setting as a number or as text, under a key like `ft.m`."""
        found: dict[str, Any] = {part.name: "" for part in self.parts}
        for name, owner in self.owners.items():
            for key in setting_names(owner):
                is_number = isinstance(value := getattr(owner, key), int | float)
                found[f"{name}.{key}"] = value if is_number else str(value)
        return found

    @property
    def owners(self) -> dict[str, Any]:
        """What has settings, by the name that qualifies them."""
        loop = {} if self.whole else {LOOP: self.schedule}
        return loop | {part.name: part for part in self.parts}

    def check_size(self) -> None:
        """Refuse a cost beyond the limits, which the parts may reach only together."""
        if self.query:
            limits.check_count(self.query.queries, limits.MOST_QUERIES, "queries", "Set queries.")
            return
        fix = "The copies and samples of its parts multiply: change them, or join fewer parts."
        limits.check_count(self._passes_a_step, limits.MOST_PASSES_A_STEP, "passes a step", fix)
        fix = "Take fewer steps, copies or samples."
        limits.check_count(self.cost, limits.MOST_PASSES, "passes an image", fix)

    def check_settings(self) -> None:
        """Check the settings of Spillover's own parts, as a spec's are."""
        for owner in (self.schedule, *self.parts):
            if is_ours(owner):
                settings = {key: getattr(owner, key) for key in setting_names(owner)}
                configure(owner, settings, repr(owner))

    def with_passes(self, passes: int, members: int = 1) -> "Recipe":
        """The same attack at exactly this cost, on an ensemble of `members` networks.

        It scales one part's copies or samples, and changes the steps no more than it must.
        """
        if not isinstance(passes, int) or not 1 <= passes <= limits.MOST_PASSES:
            raise InputError(f"passes must be a whole number from 1 to {limits.MOST_PASSES:,}.")
        if self.query:
            raise InputError(f"{self.query.name} takes no gradients. Set queries, not passes.")
        if self.whole:
            return Recipe((self.whole.with_passes(passes),))
        if self.cascade:
            raise InputError(
                f"{self.cascade.name} stops when an image is fooled, so its passes vary."
            )
        wanted, own = passes / members, self.schedule.steps
        counts = [n - self._extra_steps for n in _divisors(int(wanted) - self._preparation)]
        for steps in sorted(counts, key=lambda steps: (abs(steps - own), -steps)):
            # One step and several are different methods.
            if steps > 0 and (steps == 1) == (own == 1):
                recipe = replace(self, schedule=self.schedule.with_steps(steps))
                options = [recipe, *(recipe._sampling(part, wanted) for part in recipe.parts)]
                if met := next((option for option in options if option.cost == wanted), None):
                    with suppress(InputError):
                        met.check_settings()
                        met.check_size()
                        return met
        names = "+".join(part.name for part in self.parts) or ("fgsm" if own == 1 else "bim")
        raise InputError(
            f"{names} cannot take exactly {passes} passes: it takes {self.cost * members:g} as it "
            f"is, {self._preparation * members} of them to prepare, and no count of "
            f"{'samples' if own == 1 else 'steps and samples'} within the limits gives {passes}. "
            "Choose another number, or leave this attack out."
        )

    def _sampling(self, part: Part, wanted: float) -> "Recipe":
        """With the fewest samples of `part` that cost `wanted` or more."""
        if not (setting := part.sample_setting):
            return self

        def scaled(samples: int) -> Recipe:
            return self.calibrated({part.name: {setting: samples}})

        counts = range(part.fewest_samples, int(wanted) + 1)
        return scaled(counts.start + bisect_left(counts, wanted, key=lambda n: scaled(n).cost))

    def tap_sites(self, surrogate: Surrogate) -> list[tuple[Sited, Site]]:
        found = [(tap, site) for tap in self.taps for site in tap.sites(surrogate)]
        read = [site for part, site in found if isinstance(part, FeatureObjective)]
        if read and len(found) > len(read):
            order = surrogate.in_order([site for _, site in found])
            reached = order[: max(map(order.index, read))]
            for tap, _ in found:
                own = [site for part, site in found if part is tap]
                if isinstance(tap, Tap) and not any(site in reached for site in own):
                    raise InputError(
                        f"{tap.name} would do nothing: it works after {read[-1].path}, where the "
                        "objective reads the features. Leave it out, or move one of the sites."
                    )
        return found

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


def _conflict(part: Part, other: Part) -> str | None:
    if isinstance(part, Query):
        return "a query attack takes no gradient"
    if all(isinstance(each, Objective | FeatureObjective) for each in (part, other)):
        return "an attack has one objective"
    if all(isinstance(each, Cascade) for each in (part, other)):
        return "each runs other attacks in turn"
    if all(isinstance(each, Search) for each in (part, other)):
        return "each chooses the steps"
    return part.conflict(other)


def _divisors(number: int) -> set[int]:
    small = [n for n in range(1, math.isqrt(max(number, 0)) + 1) if number % n == 0]
    return {*small, *(number // n for n in small)}


def is_ours(part: object) -> bool:
    return type(part).__module__.startswith("spillover.")
