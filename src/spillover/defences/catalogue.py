"""A defence from its spec, or from the user's own object."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from spillover.defences.base import Defence, Transparent
from spillover.defences.names import DEFENCES
from spillover.defences.own import FunctionDefence, ModuleDefence, OwnDefence
from spillover.models.classifier import Classifier, trial_images
from spillover.models.network import Size
from spillover.support.errors import InputError, describe, unknown
from spillover.support.randomness import Draws, private_global_state
from spillover.support.specs import configure, refuse_settings, split_settings
from spillover.support.user_code.faults import raised_within
from spillover.support.user_code.fingerprint import fingerprint
from spillover.support.user_code.plugins import Plugin


def parse_defence(spec: Any) -> Defence:
    """The defence that a spec such as `jpeg:quality=75` or `file.py:name` names."""
    if not isinstance(spec, str):
        return _adopted(spec)
    name, settings = split_settings(spec)
    if plugin := Plugin.parse(name):
        if isinstance(own := _adopted(plugin.load(keep_module=True)), OwnDefence):
            refuse_settings(spec)
        return configure(own, settings, spec)
    if name.lower() not in DEFENCES:
        hint = "Write settings as name:key=value." if ":" in name or "=" in name else ""
        raise unknown("defence", name, DEFENCES, hint)
    defaults: Defence = DEFENCES[name.lower()]()
    return configure(defaults, settings, spec)


def _adopted(given: Any) -> Defence:
    if inspect.isclass(given) or (inspect.isfunction(given) and _takes_nothing(given)):
        try:
            with private_global_state():
                given = given()
        except Exception as error:
            raise InputError(
                f"The defence {given.__name__} cannot be made with defaults ({describe(error)})."
            ) from error
    if isinstance(given, Defence):
        return given
    if not callable(given):
        raise InputError(
            f"{given!r} is not a defence. Give a Defence, a torch module on [0, 1] images, or a "
            "function on N×H×W×3 arrays of uint8."
        )
    return ModuleDefence(given) if isinstance(given, nn.Module) else FunctionDefence(given)


def _takes_nothing(function: Any) -> bool:
    return not inspect.signature(function).parameters


def is_built_in(defence: Defence) -> bool:
    return type(defence).__module__.startswith("spillover.") and not isinstance(defence, OwnDefence)


def is_opaque(spec: Any) -> bool:
    """Whether no attack can go through it."""
    return not isinstance(parse_defence(spec), Transparent)


def tried(name: str, defence: Defence, size: Size) -> Any:
    """What identifies a defence. The user's is run, since it may read what no hash can follow."""
    if is_built_in(defence):
        return defence
    code, images = fingerprint(defence), trial_images(size)
    with blaming_the_defence(name), private_global_state(), torch.no_grad():
        if isinstance(defence, OwnDefence):
            defence.tried_at(size)
        if isinstance(defence, Transparent):
            return code, fingerprint(defence.view(images, Draws.for_images(0, range(len(images)))))
    return code


@contextmanager
def blaming_the_defence(name: str) -> Iterator[None]:
    """For what the user's defence raises, as opposed to the target that it asks."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        at_fault = raised_within(error, Defence, Classifier)
        if not isinstance(at_fault, Defence) or is_built_in(at_fault):
            raise
        raise InputError(f"The defence {name} failed ({describe(error)}). Fix it.") from error
