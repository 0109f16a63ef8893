"""Which attack is run on which model, and within which budgets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from spillover.attacks.catalogue import parse_attack
from spillover.attacks.recipe import Recipe
from spillover.attacks.universal import check_universal
from spillover.defences.base import Defence
from spillover.defences.catalogue import is_built_in, is_opaque, parse_defence
from spillover.defences.names import DEFENCES
from spillover.models.ensemble import Ensemble, members_of
from spillover.study.settings.study import Study
from spillover.study.store.manifest import NO_DEFENCE
from spillover.support.errors import InputError
from spillover.support.specs import split_members, split_settings
from spillover.support.user_code.fingerprint import fingerprint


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
    through: str | None = None
    """The name of the defence that it goes through."""

    @property
    def asks_the_target(self) -> bool:
        return bool(self.recipe.cascade and self.recipe.cascade.asks_the_target)


def list_attacks(study: Study, defences: Mapping[str, Defence]) -> list[PlannedAttack]:
    """Grouped by surrogate, so that each is loaded once."""
    parse = partial(parse_attack, norm=study.norm, targeted=study.targeted)
    recipes = {name: parse(spec) for name, spec in study.named_attacks.items()}
    planned = [
        PlannedAttack(surrogate, attack, recipe, study.budgets, "shuffled" in study.controls)
        for surrogate in study.named_surrogates
        for attack, recipe in recipes.items()
    ]
    planned = [
        _at_equal_cost(each, study) for c in planned for each in _for_each_defence(c, defences)
    ]
    for probe in study.probes:
        if any((probe.model, probe.attack) == (c.surrogate, c.attack) for c in planned):
            raise InputError(f"The study runs {probe.attack} on {probe.model} twice. Keep one.")
        recipe, budgets = parse(probe.attack), study.budgets_of(probe.eps)
        one = PlannedAttack(
            probe.model,
            probe.attack,
            recipe,
            budgets or study.budgets,
            False,
            study.thorough if probe.thorough_only else None,
        )
        planned += _for_each_defence(one, defences)
    for one in planned:
        if study.universal:
            check_universal(one.recipe, one.attack)
        if one.asks_the_target and len(study.named_targets) != 1:
            raise InputError(f"{one.attack} asks the study's target, so give exactly one --target.")
    return sorted(planned, key=lambda one: list(study.models).index(one.surrogate))


def _at_equal_cost(one: PlannedAttack, study: Study) -> PlannedAttack:
    if study.passes is None:
        return one
    members = networks_in(study, one.surrogate)
    return replace(one, recipe=one.recipe.with_passes(study.passes, members))


def networks_in(study: Study, name: str) -> int:
    """How many passes one gradient through this model counts as."""
    model = study.models.get(name, name)
    return len(members_of(model) if isinstance(model, Ensemble) else split_members(model))


def _for_each_defence(one: PlannedAttack, scored: Mapping[str, Defence]) -> Iterator[PlannedAttack]:
    """An attack through no defence in particular goes through each of the study's in turn."""
    if (through := one.recipe.through) is None:
        yield one
        return
    names = [name for name in scored if name != NO_DEFENCE]
    if through.defence is None:
        # If there are only opaque ones, the attack says why it cannot go through them.
        chosen = [name for name in names if not is_opaque(scored[name])] or names
    else:
        wanted = _code_of(parse_defence(through.defence))
        alike = [name for name in names if _code_of(scored[name]) == wanted]
        chosen = [through.defence] if through.defence in names else alike[:1]
    if not chosen:
        wanted = through.defence or "jpeg"
        raise InputError(f"{one.attack} needs its defence to be scored. Add --defence {wanted}.")
    for name in chosen:
        is_a_spec = is_built_in(scored[name]) and split_settings(name)[0].lower() in DEFENCES
        defence = name if is_a_spec and parse_defence(name) == scored[name] else scored[name]
        recipe = one.recipe.calibrated({through.name: {"defence": defence}})
        attack = one.attack if through.defence else f"{one.attack} ({name})"
        yield replace(one, attack=attack, recipe=recipe, through=name)


def _code_of(defence: Defence) -> str:
    return fingerprint(getattr(defence, "code", defence))
