"""Reading a spec such as `dim+tim+ft:steps=16,ft.m=9`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from spillover.attacks.cascades import AutoAttack
from spillover.attacks.names import ATTACKS, TARGETED
from spillover.attacks.outside import LIBRARIES, from_code, from_library
from spillover.attacks.parts import FeatureObjective, Objective, Part, Query, Whole
from spillover.attacks.recipe import LOOP, Recipe, Schedule
from spillover.attacks.updates import TIM, Momentum
from spillover.support.errors import InputError, describe, unknown
from spillover.support.specs import configure, setting_names, split_settings
from spillover.support.user_code.plugins import Plugin
from spillover.threats.catalogue import threat_of

Attack = str | Recipe | Part | Callable[..., Any]


def parse_attack(attack: Attack, norm: str = "linf", targeted: bool = False) -> Recipe:
    if isinstance(attack, str):
        recipe = _parse(attack, targeted)
    else:
        recipe = _join([_checked(attack)], repr(attack))
    if threat_of(norm).each_pixel and (step := recipe.schedule.step or 0) >= 1:
        raise InputError(
            f"In {attack!r}, the step covers the whole range. Write step={step:g}/255."
        )
    for part in recipe.parts:
        if why := part.unfit_for(threat_of(norm)):
            raise InputError(f"{part.name} {why}. Choose another attack, or another --norm.")
    recipe.check_size()
    return recipe


def _parse(spec: str, targeted: bool) -> Recipe:
    names, settings = split_settings(spec)
    if "=" in names or any("+" in value.replace("e+", "") for value in settings.values()):
        raise InputError(f"In {spec!r}, put all settings last, as in dim+ft:p=0.7,m=9.")
    pieces = [piece for name in names.split("+") for piece in _pieces(name.strip(), targeted)]
    return _configured(_join(pieces, spec, settings), settings, spec)


def _pieces(name: str, targeted: bool) -> list[Recipe | Part]:
    if plugin := Plugin.parse(name):
        return [_checked(plugin.load(keep_module=True), name)]
    plain = name.lower()
    if (library := plain.partition(":")[0]) in LIBRARIES:
        return [from_library(library, name.partition(":")[2].strip())]
    if plain in ATTACKS:
        return [_named(plain, targeted)]
    if plain.removeprefix("ft-") in ATTACKS:
        return [_named(plain.removeprefix("ft-"), targeted), _named("ft")]
    choices = [*ATTACKS, *(f"ft-{base}" for base in ATTACKS if base != "ft")]
    hint = "See `spillover list attacks`. Settings follow a colon, as in mi-fgsm:steps=16."
    raise unknown("attack", name, choices, hint)


def _named(name: str, targeted: bool = False) -> Recipe | Part:
    found: Recipe | type[Part] = (TARGETED if targeted and name in TARGETED else ATTACKS)[name]
    return found if isinstance(found, Recipe) else found()


def _checked(value: Any, name: str = "") -> Recipe | Part:
    """An object from Python, which no spec has checked."""
    if isinstance(value, type) and issubclass(value, Part):
        try:
            value = value()
        except TypeError as error:
            raise InputError(
                f"{name or value.__name__} cannot be made with defaults ({describe(error)})."
            ) from error
    elif callable(value) and not isinstance(value, Part):
        value = from_code(value)
    held = getattr(value, "__dict__", {}).items()
    if learned := [key for key, each in held if getattr(each, "requires_grad", False) is True]:
        warnings.warn(
            f"{type(value).__name__}.{learned[0]} will get no gradient, since a part serves many "
            "batches. Make it in prepare, and keep it in state.memory.",
            stacklevel=2,
        )
    recipe = value if isinstance(value, Recipe) else Recipe((value,))
    recipe.check_settings()
    return value if isinstance(value, Part) else recipe


def _join(pieces: list[Recipe | Part], spec: str, settings: Mapping[str, str] = {}) -> Recipe:
    if not any(isinstance(piece, Recipe | Query | Whole | AutoAttack) for piece in pieces):
        pieces = [*pieces, _named("mi-fgsm")]
    recipes = [piece if isinstance(piece, Recipe) else Recipe((piece,)) for piece in pieces]
    schedules = [*dict.fromkeys(r.schedule for r in recipes if r.schedule != Schedule())]
    given = {key.removeprefix(f"{LOOP}.") for key in settings}
    if len(schedules) > 1 and not ("steps" in given and given & {"step", "relative_step"}):
        raise InputError(
            f"{spec!r} joins attacks that take different steps. Keep one of them, or set both "
            "steps and step."
        )
    random_start = any(schedule.random_start for schedule in schedules)
    schedule = replace(next(iter(schedules), Schedule()), random_start=random_start)
    # Joined recipes share one blur and one momentum: the one with settings of its own, if any has.
    parts = [part for recipe in recipes for part in recipe.parts]
    if any(map(_is_objective, pieces)):
        # An objective that is named takes the place of a recipe's.
        parts = [p for p in parts if not _is_objective(p) or any(p is piece for piece in pieces)]
    if TIM() in parts and sum(isinstance(part, TIM) for part in parts) > 1:
        parts.remove(TIM())
    momenta = [*dict.fromkeys(part for part in parts if isinstance(part, Momentum))]
    shared = [momentum for momentum in momenta if momentum != Momentum()] or momenta
    return Recipe((*(part for part in parts if not isinstance(part, Momentum)), *shared), schedule)


def _is_objective(piece: Recipe | Part) -> bool:
    return isinstance(piece, Objective | FeatureObjective)


def _configured(recipe: Recipe, settings: Mapping[str, str], spec: str) -> Recipe:
    """Hand each setting to the one part, or the loop, that has it."""
    owners = recipe.owners
    offered = [(owner, name) for owner, value in owners.items() for name in setting_names(value)]
    has_own_loop = recipe.query or (recipe.cascade and not recipe.cascade.asks_the_target)
    offered = [(owner, name) for owner, name in offered if not (has_own_loop and owner == LOOP)]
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
    if whole := recipe.whole:
        return Recipe((configure(whole, given[whole.name], spec),))
    if {"step", "relative_step"} <= given[LOOP].keys():
        raise InputError(f"{spec!r} gives the step twice. Keep step or relative_step.")
    if "relative_step" in given[LOOP]:
        owners[LOOP] = replace(recipe.schedule, step=None)
    schedule, *parts = (configure(value, given[owner], spec) for owner, value in owners.items())
    return Recipe(tuple(parts), schedule)
