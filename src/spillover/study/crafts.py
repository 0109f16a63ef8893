"""Which attack is run on which model, and within which budgets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from spillover.attacks.catalogue import parse_attack
from spillover.attacks.recipe import Recipe
from spillover.defences.catalogue import is_opaque
from spillover.errors import InputError
from spillover.models.ensemble import Ensemble, members_of
from spillover.specs import split_members
from spillover.study.manifest import NO_DEFENCE
from spillover.study.settings import Study


@dataclass(frozen=True)
class Craft:
    surrogate: str
    attack: str
    recipe: Recipe
    budgets: list[float]
    shuffled: bool
    """Whether it gets the shuffled control."""

    @property
    def through(self) -> str | None:
        return self.recipe.through.defence if self.recipe.through else None


def list_crafts(study: Study) -> list[Craft]:
    """Grouped by surrogate, so that each is loaded once."""
    recipes = {name: parse_attack(spec, study.norm) for name, spec in study.named_attacks.items()}
    crafts = [
        Craft(surrogate, attack, recipe, study.budgets, "shuffled" in study.controls)
        for surrogate in study.named_surrogates
        for attack, recipe in recipes.items()
    ]
    crafts = [_at_equal_cost(each, study) for c in crafts for each in _for_each_defence(c, study)]
    for probe in study.probes:
        if any((probe.model, probe.attack) == (c.surrogate, c.attack) for c in crafts):
            raise InputError(f"The study runs {probe.attack} on {probe.model} twice. Keep one.")
        recipe, budgets = parse_attack(probe.attack, study.norm), study.budgets_of(probe.eps)
        craft = Craft(probe.model, probe.attack, recipe, budgets or study.budgets, shuffled=False)
        crafts += _for_each_defence(craft, study)
    return sorted(crafts, key=lambda craft: list(study.models).index(craft.surrogate))


def _at_equal_cost(craft: Craft, study: Study) -> Craft:
    if study.passes is None:
        return craft
    model = study.models[craft.surrogate]
    members = members_of(model) if isinstance(model, Ensemble) else split_members(model)
    return replace(craft, recipe=craft.recipe.with_passes(study.passes, len(members)))


def _for_each_defence(craft: Craft, study: Study) -> Iterator[Craft]:
    """An attack through no defence in particular goes through each of the study's in turn."""
    through = craft.recipe.through
    defences = [name for name in study.all_defences if name != NO_DEFENCE]
    if through is None or through.defence in defences:
        yield craft
    elif through.defence or not defences:
        wanted = through.defence or "jpeg"
        raise InputError(f"{craft.attack} needs its defence to be scored. Add --defence {wanted}.")
    else:
        # If there are only opaque ones, the attack says why it cannot go through them.
        for defence in [name for name in defences if not is_opaque(name)] or defences:
            recipe = craft.recipe.calibrated({through.name: {"defence": defence}})
            yield replace(craft, attack=f"{craft.attack} ({defence})", recipe=recipe)
