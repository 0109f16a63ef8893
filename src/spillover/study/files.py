"""Studies from TOML files and presets, with the command line's changes."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from spillover.errors import InputError, unknown
from spillover.study.presets import PRESETS, preset_summaries
from spillover.study.settings import Study

_MODEL_FIELDS = ("surrogates", "targets")


def parse_swaps(pairs: Sequence[str]) -> dict[str, str]:
    """Read `OLD=NEW`. An `=` that follows a setting's name belongs to that setting."""
    swaps = {}
    for pair in pairs:
        if not (match := re.fullmatch(r"(.+?(?::\w+=[^=,]+(?:,\w+=[^=,]+)*)?)=(.+)", pair)):
            raise InputError(f"--swap takes OLD=NEW, with two models' names, not {pair!r}.")
        swaps[match[1]] = match[2]
    return swaps


def load_study(
    source: str | Path | None = None,
    *,
    drop: Sequence[str] = (),
    swap: Mapping[str, str] = {},
    **overrides: Any,
) -> Study:
    """A study from a file or a preset. `overrides` replace fields; `drop` and `swap` its models."""
    fields = _read(str(source)) if source else {}
    if overrides.keys() & {"workers", "scheduler"}:
        fields = {
            key: value for key, value in fields.items() if key not in ("workers", "scheduler")
        }
    fields |= overrides
    models: dict[str, str | None] = {}

    def replacement(spec: str) -> str | None:
        return models.setdefault(spec, None if spec in drop else swap.get(spec, spec))

    for field in _MODEL_FIELDS:
        fields[field] = _each(fields.get(field, []), replacement) or []
    for spec in (*drop, *swap):
        if spec not in models:
            raise unknown("model", spec, models, "It is not in this study.")
    if swap and isinstance(fields.get("published"), dict):
        fields["published"] = fields["published"] | {"substitutes": dict(swap)}
    return Study(**fields)


def _read(source: str) -> dict[str, Any]:
    presets = preset_summaries()
    file = PRESETS / f"{source.lower()}.toml" if source.lower() in presets else Path(source)
    if not file.is_file():
        raise unknown("study file or preset", source, presets)
    try:
        fields = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f'{file} is not UTF-8 TOML: {error}. Write lines such as eps = ["16/255"], with '
            "straight quotes around text, and / in paths."
        ) from error
    spelled = {key.lower().replace("-", "_"): value for key, value in fields.items()}
    if len(spelled) < len(fields):
        raise InputError(f"{file} gives one setting twice, in two spellings. Keep one.")
    return spelled if file.parent == PRESETS else _anchored(spelled, file.parent)


def _anchored(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a study file are relative to that file."""

    def locate(path: str) -> str:
        return os.path.normpath(folder / Path(path).expanduser())

    def locate_model(spec: str) -> str:
        return locate(spec) if (folder / spec / "model.json").is_file() else locate_plugins(spec)

    def locate_plugins(spec: str) -> str:
        return re.sub(r"[^+]+\.py(?=:)", lambda match: locate(match[0]), spec)

    for field, change in (
        ("data", locate),
        ("train", locate),
        ("surrogates", locate_model),
        ("targets", locate_model),
        ("attacks", locate_plugins),
    ):
        if field in fields:
            fields[field] = _each(fields[field], change)
    return fields


def _each(value: Any, change: Callable[[str], str | None]) -> Any:
    """`change` applied to one spec, a list or a dict of them. None removes a spec."""
    if isinstance(value, dict):
        changed = {name: _each(spec, change) for name, spec in value.items()}
        return {name: spec for name, spec in changed.items() if spec is not None}
    if isinstance(value, list | tuple):
        return [spec for item in value if (spec := _each(item, change)) is not None]
    return change(value) if isinstance(value, str) else value
