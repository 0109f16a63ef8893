"""The `name:key=value,key=value` spelling that attacks, models and defences share."""

import dataclasses
import os
import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from spillover.errors import InputError, unknown

Settings = TypeVar("Settings")


def parse_number(value: Any) -> Any:
    """Read `16/255` as a float; leave anything else to the field's own type."""
    if not isinstance(value, str) or "/" not in value:
        return value
    numerator, _, denominator = value.partition("/")
    try:
        return float(Fraction(numerator.strip()) / Fraction(denominator.strip()))
    except (ValueError, ZeroDivisionError):
        raise ValueError("it should be a number, or a fraction such as 16/255") from None


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(parse_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Probability = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Side = Annotated[int, Field(ge=1, le=4096)]


def split_settings(spec: str) -> tuple[str, dict[str, str]]:
    """Split `hf:org/model:size=64` into `hf:org/model` and `{"size": "64"}`."""
    name, colon, tail = spec.strip().rpartition(":")
    if not colon or "=" not in tail:
        return spec.strip(), {}
    settings: dict[str, str] = {}
    for pair in tail.split(","):
        key, _, value = (text.strip() for text in pair.partition("="))
        if not key or not value:
            raise InputError(
                f"In {spec!r}, write each setting as key=value, with commas between them. Join "
                "one setting's numbers with /, as in mean=0.5/0.5/0.5."
            )
        if key.lower() in settings:
            raise InputError(f"In {spec!r}, the setting {key!r} is given twice. Keep one.")
        settings[key.lower()] = value
    return name.strip(), settings


def split_members(spec: Any) -> list[Any]:
    """The models that `a+b` joins. A plus within an existing path joins nothing."""
    if not isinstance(spec, str):
        return [spec]
    members, rest = [], spec.split("+")
    while rest:
        joined = ("+".join(rest[:count]) for count in range(len(rest), 1, -1))
        member = next((text for text in joined if _is_one_path(text)), rest[0])
        members.append(member.strip())
        del rest[: member.count("+") + 1]
    return members


def _is_one_path(spec: str) -> bool:
    """Whether `spec` is an existing path, with at most a name or settings after it."""
    path = Path(re.sub(r":[^+/\\]*(=[^+]*)?$", "", spec)).expanduser()
    return os.path.exists(path)  # noqa: PTH110, as `Path.exists` raises for a name that is too long.


def setting_names(defaults: Any) -> list[str]:
    """The fields of a dataclass, or none for any other object."""
    fields = dataclasses.fields(defaults) if dataclasses.is_dataclass(defaults) else ()
    return [field.name for field in fields if field.init]


def configure(defaults: Settings, settings: Mapping[str, Any], spec: str) -> Settings:
    """A copy of the dataclass `defaults`, with `settings` checked against its fields' types."""
    if not settings:
        return defaults
    names = setting_names(defaults)
    hints = get_type_hints(type(defaults), include_extras=True)
    values = {}
    for key, value in settings.items():
        if key not in names:
            hint = f"It was given in {spec!r}" + ("." if names else ", which takes no settings.")
            raise unknown("setting", key, names, hint)
        try:
            typed = parse_number(value) if hints[key] is float else value
            values[key] = TypeAdapter(hints[key]).validate_python(typed)
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"In {spec!r}, {key}={value} is not valid: {cause}.") from None
    return dataclasses.replace(defaults, **values)  # type: ignore[type-var]


def explain(error: ValidationError) -> str:
    """Pydantic's first complaint, as a clause."""
    message = error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
    return message.replace("Input should", "it should")
