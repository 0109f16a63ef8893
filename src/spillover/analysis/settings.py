"""The settings in which a run's attacks differ."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from spillover.study.store.manifest import Manifest


def varied(settings: Iterable[Mapping[str, Any]], taken: Iterable[str] = ()) -> dict[str, str]:
    """Each key that has several values, with its shortest clear name: `p` for `dim.p`."""
    values: dict[str, set[Any]] = {}
    for own in settings:
        for key, value in own.items():
            values.setdefault(key, set()).add(value)
    short = {key: key.rpartition(".")[2] for key, found in values.items() if len(found) > 1}
    uses = Counter([*short.values(), *taken])
    return {key: name if uses[name] == 1 else key for key, name in short.items()}


def with_settings(frame: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """A column for each. It is empty for the attacks and controls that lack the setting."""
    by_attack = {(s.surrogate, s.attack): s.settings for s in manifest.sets if s.settings}
    rows = [by_attack.get(key, {}) for key in zip(frame.surrogate, frame.attack, strict=True)]
    columns = {
        name: [None if (value := row.get(key)) == "None" else value for row in rows]
        for key, name in varied(by_attack.values(), frame.columns).items()
    }
    return frame.assign(**columns)
