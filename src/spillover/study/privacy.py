"""Keeping this machine's details out of a manifest, since manifests and reports get sent out."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from spillover.errors import shareable
from spillover.study.manifest import Manifest


def for_sharing(manifest: Manifest) -> Manifest:
    """A copy without exceptions' texts, and with paths from the working or the home folder."""
    shared = manifest.model_copy(deep=True)
    shared.failures = {name: shareable(cause) for name, cause in manifest.failures.items()}
    names = {name for record in manifest.sets for name in (record.surrogate, record.attack)}
    names |= {*manifest.failures, *(model.name for model in manifest.models)}
    paths = [name for name in names if os.sep in name]
    shared.commands = list(dict.fromkeys(_shortened(text, paths) for text in manifest.commands))
    for data in filter(None, [shared.data, shared.train]):
        data.source = _shortened(data.source)
    for field in ("data", "train"):
        shared.study[field] = shared.study.get(field) and _shortened(shared.study[field])
    for record in shared.sets:
        record.recipe = record.recipe and _shortened(record.recipe)
    return shared


def _shortened(text: str, names: Iterable[str] = ()) -> str:
    """`names` stay as they were typed, since results are stored under them."""
    starts = {f"{Path.cwd()}{os.sep}": "", f"{Path.home()}{os.sep}": f"~{os.sep}"}
    choices = [*sorted(names, key=len, reverse=True), *(s for s in starts if Path(s).name)]
    pattern = rf"(?<![\w.~/\\-])({'|'.join(map(re.escape, choices))})"
    return re.sub(pattern, lambda found: starts.get(found[0], found[0]), text)
