"""Keeping this machine's details out of a manifest, since manifests and reports get sent out."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from spillover.study.store.manifest import Manifest, SetRecord
from spillover.support.errors import shareable
from spillover.support.storage import key_of


def for_sharing(manifest: Manifest) -> Manifest:
    """A copy without exceptions' texts, and with paths from the working or the home folder."""
    names = {name for record in manifest.sets for name in (record.surrogate, record.attack)}
    names |= {*manifest.failures, *(model.name for model in manifest.models)}
    paths = [name for name in names if os.sep in name]
    data, train, study = manifest.data, manifest.train, manifest.study
    return manifest.but(
        failures={name: shareable(cause) for name, cause in manifest.failures.items()},
        commands=list(dict.fromkeys(_shortened(text, paths) for text in manifest.commands)),
        studies=_last_of_each(_with_short_specs(manifest.studies, paths)),
        data=data.but(source=_shortened(data.source)),
        train=train and train.but(source=_shortened(train.source)),
        study=study | {key: _shortened(study[key]) for key in ("data", "train") if study.get(key)},
        sets=list(map(_with_short_paths, manifest.sets)),
    )


def _last_of_each(studies: list[Any]) -> list[Any]:
    """A later command decides what a name stands for."""
    return list({key_of(each): each for each in reversed(studies)}.values())[::-1]


def _with_short_specs(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_with_short_specs(item, names) for item in value]
    if isinstance(value, dict):
        return {key: _with_short_specs(item, names) for key, item in value.items()}
    return _shortened(value, names) if isinstance(value, str) else value


def _with_short_paths(record: SetRecord) -> SetRecord:
    texts = {key: _shortened(v) for key, v in record.settings.items() if v and isinstance(v, str)}
    recipe = record.recipe and _shortened(record.recipe)
    return record.but(recipe=recipe, settings=record.settings | texts)


def _shortened(text: str, names: Iterable[str] = ()) -> str:
    """`names` stay as they were typed, since results are stored under them."""
    starts = {f"{Path.cwd()}{os.sep}": "", f"{Path.home()}{os.sep}": f"~{os.sep}"}
    choices = [*sorted(names, key=len, reverse=True), *(s for s in starts if Path(s).name)]
    pattern = rf"(?<![\w.~/\\-])({'|'.join(map(re.escape, choices))})"
    return re.sub(pattern, lambda found: starts.get(found[0], found[0]), text)
