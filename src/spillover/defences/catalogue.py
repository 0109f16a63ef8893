"""Reading a defence's spec."""

from spillover.defences.base import Defence, Transparent
from spillover.defences.names import DEFENCES
from spillover.support.errors import unknown
from spillover.support.specs import configure, split_settings


def parse_defence(spec: str) -> Defence:
    """The defence that a spec such as `jpeg:quality=75` names."""
    name, settings = split_settings(spec)
    if name.lower() not in DEFENCES:
        hint = "Write settings as name:key=value." if ":" in name or "=" in name else ""
        raise unknown("defence", name, DEFENCES, hint)
    defaults: Defence = DEFENCES[name.lower()]()
    return configure(defaults, settings, spec)


def is_opaque(spec: str) -> bool:
    """Whether no attack can go through it."""
    return not isinstance(parse_defence(spec), Transparent)
