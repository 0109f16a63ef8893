"""The named attacks, and reading a spec such as `dim+tim+ft:steps=16,ft.m=9`."""

from collections.abc import Mapping
from typing import Any

from spillover.attacks.apgd import APGD
from spillover.attacks.estimators import Nesterov
from spillover.attacks.feature_transformation import FeatureTransformation
from spillover.attacks.parts import Objective, Part, Query
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.square import Square
from spillover.attacks.through import Through
from spillover.attacks.updates import TIM, Momentum
from spillover.attacks.views import DIM, SIM, Admix
from spillover.budgets import Norm
from spillover.errors import InputError, describe, unknown
from spillover.plugins import Plugin
from spillover.specs import configure, setting_names, split_settings

Attack = str | Recipe | Part

# A recipe sets the loop. A part joins the recipe beside it, or MI-FGSM if there is none.
ATTACKS: dict[str, Recipe | Part] = {
    "fgsm": Recipe(schedule=Schedule(steps=1)),
    "bim": Recipe(),
    "pgd": Recipe(schedule=Schedule(relative_step=1 / 4, random_start=True)),
    "mi-fgsm": Recipe((Momentum(),)),
    "ni-fgsm": Recipe((Nesterov(), Momentum())),
    "dim": DIM(),
    "tim": TIM(),
    "sim": SIM(),
    "admix": Admix(),
    "ft": FeatureTransformation(),
    "apgd": Recipe((APGD(),), Schedule(steps=100, relative_step=2, random_start=True)),
    "square": Square(),
    "through": Through(),
}
_LOOP = "loop"


def parse_attack(attack: Attack, norm: Norm = "linf") -> Recipe:
    recipe = _parse(attack) if isinstance(attack, str) else _join([_checked(attack)], repr(attack))
    if norm == "linf" and (step := recipe.schedule.step or 0) >= 1:
        raise InputError(
            f"In {attack!r}, the step covers the whole range. Write step={step:g}/255."
        )
    if norm != "linf" and isinstance(recipe.query, Square):
        raise InputError("The Square attack works within an L∞ budget only. Leave out --norm.")
    return recipe


def _parse(spec: str) -> Recipe:
    names, settings = split_settings(spec)
    if "=" in names or any("+" in value.replace("e+", "") for value in settings.values()):
        raise InputError(f"In {spec!r}, put all settings last, as in dim+ft:p=0.7,m=9.")
    pieces = [piece for name in names.split("+") for piece in _pieces(name.strip())]
    return _configured(_join(pieces, spec), settings, spec)


def _pieces(name: str) -> list[Recipe | Part]:
    if plugin := Plugin.parse(name):
        return [_checked(plugin.load(keep_module=True), name)]
    plain = name.lower()
    if plain in ATTACKS:
        return [ATTACKS[plain]]
    if plain.removeprefix("ft-") in ATTACKS:
        return [ATTACKS[plain.removeprefix("ft-")], ATTACKS["ft"]]
    choices = [*ATTACKS, *(f"ft-{base}" for base in ATTACKS if base != "ft")]
    raise unknown("attack", name, choices, "Settings follow a colon, as in mi-fgsm:steps=16.")


def _checked(value: Any, name: str = "") -> Recipe | Part:
    name = name or repr(value)
    if isinstance(value, type) and issubclass(value, Part):
        try:
            value = value()
        except TypeError as error:
            raise InputError(f"{name} cannot be made with defaults ({describe(error)}).") from error
    if not isinstance(value, Recipe | Part):
        raise InputError(
            f"{name} is not an attack. Give a Recipe, or a View, Tap, Objective, Estimator or "
            "Update from spillover.attacks.parts."
        )
    return value


def _join(pieces: list[Recipe | Part], spec: str) -> Recipe:
    if any(isinstance(piece, Query) for piece in pieces):
        if len(pieces) > 1:
            raise InputError(f"{spec!r} joins a query attack, which takes no gradient, to others.")
        pieces = [Recipe((piece,)) for piece in pieces if isinstance(piece, Part)]
    recipes = [piece for piece in pieces if isinstance(piece, Recipe)]
    schedules = {recipe.schedule for recipe in recipes} - {Schedule()}
    if len(schedules) > 1:
        raise InputError(f"{spec!r} joins attacks that take different steps. Keep one of them.")
    parts: list[Part] = []
    for piece in pieces if recipes else [*pieces, ATTACKS["mi-fgsm"]]:
        for part in piece.parts if isinstance(piece, Recipe) else (piece,):
            if all(part.name != other.name for other in parts):
                parts.append(part)
            elif not isinstance(part, Momentum):
                raise InputError(f"{spec!r} holds {part.name} twice. Name it once.")
    if sum(isinstance(part, Objective) for part in parts) > 1:
        raise InputError(f"{spec!r} has two objectives. Keep one of them.")
    return Recipe(tuple(parts), next(iter(schedules), Schedule()))


def _configured(recipe: Recipe, settings: Mapping[str, str], spec: str) -> Recipe:
    """Hand each setting to the one part, or the loop, that has it."""
    owners: dict[str, Any] = {_LOOP: recipe.schedule} | {part.name: part for part in recipe.parts}
    offered = [(owner, name) for owner, value in owners.items() for name in setting_names(value)]
    offered = [(owner, name) for owner, name in offered if not (recipe.query and owner == _LOOP)]
    given: dict[str, dict[str, str]] = {owner: {} for owner in owners}
    for key, value in settings.items():
        matches = [(owner, name) for owner, name in offered if key in (name, f"{owner}.{name}")]
        if not matches:
            names = dict.fromkeys(name for _, name in offered)
            raise unknown("setting", key, names, f"It was given in {spec!r}.")
        if len(matches) > 1:
            spellings = " or ".join(f"{owner}.{name}" for owner, name in matches)
            raise InputError(f"In {spec!r}, {key} is ambiguous. Write {spellings}.")
        owner, name = matches[0]
        given[owner][name] = value
    if {"step", "relative_step"} <= given[_LOOP].keys():
        raise InputError(f"{spec!r} gives the step twice. Keep step or relative_step.")
    schedule, *parts = (configure(value, given[owner], spec) for owner, value in owners.items())
    return Recipe(tuple(parts), schedule)
