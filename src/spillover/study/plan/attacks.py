"""Which attack is run on which model, and within which budgets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from spillover.attacks.catalogue import parse_attack
from spillover.attacks.recipe import Recipe
from spillover.defences.catalogue import is_opaque
from spillover.models.ensemble import Ensemble, members_of
from spillover.study.settings.study import Study
from spillover.study.store.manifest import NO_DEFENCE
from spillover.support.errors import InputError
from spillover.support.specs import split_members


@dataclass(frozen=True)
class PlannedAttack:
    surrogate: str
    attack: str
    recipe: Recipe
    budgets: list[float]
    shuffled: bool
    """Whether it gets the shuffled control."""
    limit: int | None = None
    """If it is run only on the first images."""

    @property
    def asks_the_target(self) -> bool:
        return bool(self.recipe.cascade and self.recipe.cascade.asks_the_target)

    @property
    def through(self) -> str | None:
        return self.recipe.through.defence if self.recipe.through else None


def list_attacks(study: Study) -> list[PlannedAttack]:
    """Grouped by surrogate, so that each is loaded once."""
    recipes = {name: parse_attack(spec, study.norm) for name, spec in study.named_attacks.items()}
    planned = [
        PlannedAttack(surrogate, attack, recipe, study.budgets, "shuffled" in study.controls)
        for surrogate in study.named_surrogates
        for attack, recipe in recipes.items()
    ]
    planned = [_at_equal_cost(each, study) for c in planned for each in _for_each_defence(c, study)]
    for probe in study.probes:
        if any((probe.model, probe.attack) == (c.surrogate, c.attack) for c in planned):
            raise InputError(f"The study runs {probe.attack} on {probe.model} twice. Keep one.")
        recipe, budgets = parse_attack(probe.attack, study.norm), study.budgets_of(probe.eps)
        one = PlannedAttack(
            probe.model,
            probe.attack,
            recipe,
            budgets or study.budgets,
            False,
            study.thorough if probe.thorough_only else None,
        )
        planned += _for_each_defence(one, study)
    for one in planned:
        if one.asks_the_target and len(study.named_targets) != 1:
            raise InputError(f"{one.attack} asks the study's target, so give exactly one --target.")
    return sorted(planned, key=lambda one: list(study.models).index(one.surrogate))


def _at_equal_cost(one: PlannedAttack, study: Study) -> PlannedAttack:
    if study.passes is None:
        return one
    model = study.models[one.surrogate]
    members = members_of(model) if isinstance(model, Ensemble) else split_members(model)
    return replace(one, recipe=one.recipe.with_passes(study.passes, len(members)))


def _for_each_defence(one: PlannedAttack, study: Study) -> Iterator[PlannedAttack]:
    """An attack through no defence in particular goes through each of the study's in turn."""
    through = one.recipe.through
    defences = [name for name in study.all_defences if name != NO_DEFENCE]
    if through is None or through.defence in defences:
        yield one
    elif through.defence or not defences:
        wanted = through.defence or "jpeg"
        raise InputError(f"{one.attack} needs its defence to be scored. Add --defence {wanted}.")
    else:
        # If there are only opaque ones, the attack says why it cannot go through them.
        for defence in [name for name in defences if not is_opaque(name)] or defences:
            recipe = one.recipe.calibrated({through.name: {"defence": defence}})
            yield replace(one, attack=f"{one.attack} ({defence})", recipe=recipe)
