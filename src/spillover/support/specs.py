"""The `name:key=value,key=value` spelling that attacks, models and defences share."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from spillover.support.errors import InputError, unknown
from spillover.support.spelling import (
    ONE_NUMBER,
    is_over_whole,
    is_plain_fraction,
    listed,
    parse_number,
)

Settings = TypeVar("Settings")

SMALL = "seldom above 2"
"""Annotates a number whose bounds and default do not show that `9/10` is no list of its values."""

Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(parse_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Probability = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Side = Annotated[int, Field(ge=1, le=4096)]

# A comma in brackets or before a number belongs to a list, which `configure` gives advice on.
_BETWEEN_SETTINGS = re.compile(r",(?!\s*[-+.]*\d[^=,]*(?:,|$)|[^=]*[])}])")
# A template may hold commas and colons, so only another setting's name ends it.
_PROSE = re.compile(r"([:,])\s*template\s*=(.*?)(?:,(?=\s*\w+\s*=)|$)", re.IGNORECASE)
_REPEAT = "To try several values, repeat the whole spec with one in each"


def split_settings(spec: str) -> tuple[str, dict[str, str]]:
    """Split `hf:org/model:size=64` into `hf:org/model` and `{"size": "64"}`."""
    if prose := _PROSE.search(spec):
        rest = _PROSE.sub(r"\1", spec, count=1).strip().rstrip(":,")
        name, others = split_settings(rest)
        if "template" in others:
            raise InputError(f"In {spec!r}, the setting 'template' is given twice. {_REPEAT}.")
        return name, others | {"template": prose[2].strip()}
    name, colon, tail = spec.strip().rpartition(":")
    # The query of a URL has an equals sign too.
    if not colon or "=" not in tail or ("://" in spec and not re.match(r"\s*\w+\s*=", tail)):
        return spec.strip(), {}
    settings: dict[str, str] = {}
    # A service's settings may hold a token by mistake.
    shown = "the URL's settings" if "://" in spec else repr(spec)
    for pair in _BETWEEN_SETTINGS.split(tail):
        key, _, value = (text.strip() for text in pair.partition("="))
        if not key or not value:
            raise InputError(
                f"In {shown}, write each setting as key=value, with commas between them. {_REPEAT}."
            )
        if key.lower() in settings:
            raise InputError(f"In {shown}, the setting {key!r} is given twice. {_REPEAT}.")
        settings[key.lower()] = value
    return name.strip(), settings


def refuse_settings(spec: str) -> None:
    name, settings = split_settings(spec)
    if settings:
        raise InputError(f"{name} takes no settings. Remove them from {spec!r}.")


def split_members(spec: Any) -> list[Any]:
    """The models that `a+b` joins. A plus within an existing path joins nothing."""
    if not isinstance(spec, str) or "://" in spec:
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
        if advice := _advice_on_list(key, value, hints[key], getattr(defaults, key), spec):
            raise InputError(f"In {spec!r}, {advice}")
        try:
            values[key] = _read(value, hints[key])
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"In {spec!r}, {key}={value} is not valid: {cause}.") from None
    return dataclasses.replace(defaults, **values)  # type: ignore[type-var]


def _read(value: Any, kind: Any) -> Any:
    return TypeAdapter(kind).validate_python(parse_number(value) if kind is float else value)


def _advice_on_list(key: str, text: Any, kind: Any, default: Any, spec: str) -> str | None:
    """What to write instead, if `text` is a list that this setting cannot take."""

    def read(value: str) -> Any:
        try:
            return _read(value, kind)
        except ValueError:
            return None

    if not isinstance(text, str) or len(values := listed(text)) < 2:
        return None
    small = _is_marked_small(kind) or read("10") is None
    small |= isinstance(default, float) and abs(default) < 1
    if _is_meant_whole(text, read(text), small=small):
        return None
    if "=" in text:
        return "put commas between the settings."
    joined = "/".join(values)
    if joined != text and isinstance(read(joined), tuple):
        return f"join the numbers of {key} with /: {key}={joined}."
    only_slashes = joined == text.replace(" ", "")
    if only_slashes and any(read(value) is None for value in values):
        return None if read(text) is None else f"{key} should be {ONE_NUMBER}."
    before, _, after = spec.rpartition(text)
    first, second = (before + value + after for value in values[:2])
    fraction = only_slashes and len(values) == 2 and isinstance(read(values[0]), float)
    otherwise = " If you mean a fraction, write it as a decimal." if fraction else ""
    return f"{key} takes one value. {_REPEAT}: {first!r} and {second!r}.{otherwise}"


def _is_marked_small(kind: Any) -> bool:
    return kind is SMALL or any(map(_is_marked_small, get_args(kind)))


def _is_meant_whole(text: str, whole: Any, *, small: bool) -> bool:
    """Whether `text` can only mean `whole`, which is how its setting reads it, or None."""
    if isinstance(whole, float):
        return is_plain_fraction(text) or (small and is_over_whole(text, 3))
    if isinstance(whole, str):
        # An inner spec, as `Through` takes, has commas of its own.
        return "," not in text or "=" in text
    return whole is not None


def explain(error: ValidationError) -> str:
    """Pydantic's first complaint, as a clause."""
    message = error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
    return message.replace("Input should", "it should")
