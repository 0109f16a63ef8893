"""Studies from TOML files and presets, with the command line's changes."""

import os
import re
import tomllib
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from spillover.study.settings.presets import preset_files
from spillover.study.settings.repeating import check_whole, recorded_studies
from spillover.study.settings.study import Study
from spillover.support.errors import InputError, unknown
from spillover.support.registry import ATTACHMENTS
from spillover.support.specs import split_members, split_settings
from spillover.threats.catalogue import PATCH

_FILE_SETTING = r"([:,](?:checkpoint=|classes=(?!(?i:imagenet)(?:,|$))))([^,]+)"
_MODEL_FIELDS = ("surrogates", "targets")
_PLUGIN_FIELDS = ("attacks", "defences", "measures")
_MOST_BYTES = 200_000
_DEEPEST, _MOST_DOTS = 10, 500


def parse_swaps(pairs: Sequence[str]) -> dict[str, str]:
    """Read `OLD=NEW`. An `=` that follows a setting's name belongs to that setting."""
    swaps = {}
    for pair in pairs:
        if not (match := re.fullmatch(r"(.+?(?::\w+=[^=,]+(?:,\w+=[^=,]+)*)?)=(.+)", pair)):
            raise InputError(f"--swap takes OLD=NEW, with two models' names, not {pair!r}.")
        swaps[match[1]] = match[2]
    return swaps


def load_studies(source: str | Path | None, **changes: Any) -> list[Study]:
    """One study or, from a run's manifest.json, one for each command that made the run."""
    if not str(source).lower().endswith(".json"):
        return [load_study(source, **changes)]
    file = Path(str(source)).expanduser()
    recorded = recorded_studies(file)
    for fields in recorded:
        check_whole(fields | changes, file)
    return [_changed(fields, **changes) for fields in recorded]


def load_study(source: str | Path | None = None, **changes: Any) -> Study:
    """A study from a file or a preset. Keywords replace fields; `drop` and `swap` its models."""
    return _changed(_read(str(source)) if source else {}, **changes)


def _changed(
    fields: dict[str, Any],
    /,
    *,
    drop: Sequence[str] = (),
    swap: Mapping[str, str] = {},
    **overrides: Any,
) -> Study:
    for rivals in ({"workers", "scheduler"}, {"eps", "patch"}):
        if overrides.keys() & rivals:
            fields = {key: value for key, value in fields.items() if key not in rivals}
    if "patch" in overrides or ("eps" in overrides and fields.get("norm") == PATCH):
        fields.pop("norm", None)
    fields |= {key: _resolved(key, value, fields) for key, value in overrides.items()}
    models = {field: _as_table(fields.get(field, [])) for field in _MODEL_FIELDS}
    known = [
        text for table in models.values() for pair in table.items() for text in _spellings(*pair)
    ]
    for spec in (*drop, *swap):
        if spec not in known:
            raise unknown("model", spec, dict.fromkeys(known), "It is not in this study.")
    substitutes = {}
    for field, table in models.items() if drop or swap else ():
        fields[field] = {}
        for name, spec in table.items():
            spellings = _spellings(name, spec)
            if new := next((swap[text] for text in spellings if text in swap), None):
                # Under its own name. A bare name is trained like the old one.
                substitutes[name], settings = new, spec.removeprefix(spellings[-1])
                is_whole = split_settings(new)[1] or Path(new).expanduser().exists()
                name, spec = new, new if is_whole else new + settings
            if not set(spellings) & set(drop):
                fields[field][name] = spec
    for name in fields.keys() & ATTACHMENTS.keys() if substitutes else ():
        fields[name] = ATTACHMENTS[name].swapped(fields[name], substitutes)
    return Study(**fields)


def _resolved(field: str, given: Any, fields: dict[str, Any]) -> Any:
    """A name that the file defines keeps its meaning, so that options can choose among them."""
    related = _MODEL_FIELDS if field in _MODEL_FIELDS else (field,) * (field in _PLUGIN_FIELDS)
    tables = [fields[other] for other in related if isinstance(fields.get(other), dict)]
    if not tables or not isinstance(given, list):
        return given
    return {name: ChainMap(*tables).get(name, name) for name in given}


def _as_table(models: Any) -> dict[str, str]:
    specs = models if isinstance(models, list | tuple | dict) else [models]
    return specs if isinstance(specs, dict) else {str(spec): spec for spec in specs}


def _spellings(name: str, spec: Any) -> list[str]:
    """A model's name in the study, its spec, and its spec without settings."""
    return [name, str(spec), split_settings(str(spec))[0]]


def _read(source: str) -> dict[str, Any]:
    presets = preset_files()
    file = presets.get(source.lower(), Path(source))
    if not file.is_file():
        raise unknown("study file or preset", source, presets)
    fields = _parsed(file)
    spelled = {key.lower().replace("-", "_"): value for key, value in fields.items()}
    if len(spelled) < len(fields):
        raise InputError(f"{file} gives one setting twice, in two spellings. Keep one.")
    if "trust_pickle" in spelled:
        raise InputError(
            f"{file} cannot trust pickles for you. Remove that, and add --trust-pickle."
        )
    return spelled if source.lower() in presets else _anchored(spelled, file.parent)


def _parsed(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise InputError(
                f"{file} is above a study file's limit of {_MOST_BYTES:,} bytes. If it holds "
                "images or labels, give it to --data."
            )
        text = file.read_text(encoding="utf-8-sig")
        # Parsing a key such as a.b.c takes time by the square of its length.
        if any(line.count(".") > _MOST_DOTS for line in text.split("\n")):
            raise RecursionError
        fields = tomllib.loads(text)
        _check_depth(fields)
    except RecursionError:
        raise InputError(
            f"{file} has lists or tables more than {_DEEPEST} deep. Write flat ones, such as "
            'eps = ["8/255", "16/255"].'
        ) from None
    except OSError as error:
        raise InputError(
            f"{file} cannot be read ({error.strerror}). Check its permissions."
        ) from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f'{file} is not UTF-8 TOML: {error}. Write lines such as eps = ["16/255"], with '
            "straight quotes around text, and / in paths."
        ) from error
    return fields


def _check_depth(value: Any, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


def _anchored(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a study file are relative to that file."""
    # The readers are slow to import, and a mistyped option should not wait for them.
    from spillover.data.loading import is_data_name

    def locate(path: str) -> str:
        # A home folder stays `~`, since the path is stored and reports are sent out.
        return path if path.startswith("~") else os.path.normpath(folder / path)

    def locate_data(path: str) -> str:
        if not path:
            return path
        return path if is_data_name(path) and not (folder / path).exists() else locate(path)

    def locate_model(spec: str) -> str:
        if len(members := split_members(spec)) > 1 and not (folder / spec).exists():
            return "+".join(map(locate_model, members))
        spec = re.sub(_FILE_SETTING, lambda match: match[1] + locate(match[2]), spec)
        if parts := re.fullmatch(r"(?i)(embed:|zero-shot:|vlm:|hf:)(.+?)(:\s*\w+\s*=.*)?", spec):
            return parts[1] + locate_name(parts[2]) + (parts[3] or "")
        return locate_name(spec)

    def locate_name(spec: str) -> str:
        name, _ = split_settings(spec)
        is_file = any(
            (folder / name / inner).is_file() for inner in ("", "model.json", "config.json")
        )
        return locate(name) + spec.removeprefix(name) if is_file else locate_plugins(spec)

    def locate_plugins(spec: str) -> str:
        return re.sub(r"[^+]+\.py(?=:)", lambda match: locate(match[0]), spec)

    for field in {"data", "train"} & fields.keys():
        fields[field] = _each(fields[field], locate_data)
    for field in {*_MODEL_FIELDS, *_PLUGIN_FIELDS} & fields.keys():
        # As a table, so that each keeps the name that was typed, wherever the command is run.
        change = locate_plugins if field in _PLUGIN_FIELDS else locate_model
        fields[field] = _each(_as_table(fields[field]), change)
    listed = {name for field in _MODEL_FIELDS for name in fields.get(field, ())}
    probes = fields.get("probes")
    for probe in probes if isinstance(probes, list) else ():
        for key, change in (("model", locate_model), ("attack", locate_plugins)):
            if isinstance(probe, dict) and str(probe.get(key)) not in listed and key in probe:
                probe[key] = _each(probe[key], change)
    return fields


def _each(value: Any, change: Callable[[str], str]) -> Any:
    """`change` applied to one spec, or to a list or a dict of them."""
    if isinstance(value, dict):
        return {name: _each(spec, change) for name, spec in value.items()}
    if isinstance(value, list):
        return [_each(spec, change) for spec in value]
    return change(value) if isinstance(value, str) else value
