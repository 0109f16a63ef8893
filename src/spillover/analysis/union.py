"""Several runs on the same images, as one."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from spillover.analysis.outcomes import CELL_KEY, SET_KEY
from spillover.study.store.extending import with_earlier_commands
from spillover.study.store.folder import RunFolder
from spillover.study.store.manifest import Manifest, SetRecord
from spillover.support.errors import InputError


def write_union(runs: Sequence[RunFolder], out: RunFolder) -> None:
    """Their manifests and tables, without their images. A cell that several have is the first's."""
    if out.path.exists() and any(out.path.iterdir()):
        raise InputError(f"{out.path} is not empty. Give the union a new folder.")
    manifests = {run: run.read_manifest() for run in runs}
    for first, second in combinations(manifests, 2):
        for difference in _differences(first, second, manifests[first], manifests[second]):
            raise InputError(f"{first.path} and {second.path} cannot be joined: {difference}.")
    out.path.mkdir(parents=True, exist_ok=True)
    for file, key in [
        ("images_file", ["id"]),
        ("predictions_file", [*CELL_KEY, "id"]),
        ("distances_file", [*SET_KEY, "id"]),
        ("measures_file", [*SET_KEY, "id", "measure"]),
    ]:
        having = [run for run in runs if file != "measures_file" or manifests[run].measures]
        if frames := [run.read_table(getattr(run, file)) for run in having]:
            joined = pd.concat(frames).drop_duplicates(key)
            joined.to_parquet(getattr(out, file), index=False)
    if said := [frame for run in runs if len(frame := run.read_replies())]:
        pd.concat(said).drop_duplicates([*CELL_KEY, "id"]).to_parquet(out.replies_file, index=False)
    out.write_manifest(_joined(list(manifests.values())))


def _differences(first: RunFolder, second: RunFolder, a: Manifest, b: Manifest) -> Iterator[str]:
    if not (a.is_plain and b.is_plain):
        yield "an audit's verdict holds for its own attacks alone"
    ours, theirs = _conditions(a), _conditions(b)
    for name in ours.keys() & theirs.keys():
        if ours[name] != theirs[name]:
            yield f"they differ in {name}"
    lists = [set(run.read_images().itertuples(index=False)) for run in (first, second)]
    if not (lists[0] <= lists[1] or lists[1] <= lists[0]):
        yield "their images or labels differ"


def _conditions(manifest: Manifest) -> dict[str, Any]:
    shared = ("size", "norm", "targeted", "protocol", "classes", "labelled_by")
    return {
        **{name: getattr(manifest, name) for name in shared},
        "select": manifest.study.get("select"),
        "what a universal attack was made from": manifest.study.get("universal", False)
        and (manifest.train and manifest.train.fingerprint),
        **{f"the model called {model.name}": model.fingerprint for model in manifest.models},
        **{f"the measure called {name}": key for name, key in manifest.measures.items()},
        **{
            f"the attack called {s.attack} on {s.surrogate}": s.recipe_fingerprint
            for s in manifest.sets
        },
        **{
            f"{cell.target} behind the defence called {cell.defence}": cell.key
            for record in manifest.sets
            for cell in record.cells
            if record.kind == "clean" and record.seed == 0 and cell.defence != "none"
        },
    }


def _joined(manifests: list[Manifest]) -> Manifest:
    sets: dict[tuple[Any, ...], SetRecord] = {}
    for record in (record for manifest in manifests for record in manifest.sets):
        known = sets.setdefault(key := tuple(getattr(record, name) for name in SET_KEY), record)
        cells = {(cell.defence, cell.target): cell for cell in [*record.cells, *known.cells]}
        sets[key] = known.but(cells=list(cells.values()))
    joined = manifests[0]
    for later in manifests[1:]:
        joined = with_earlier_commands(later, joined)
    return joined.but(
        data=max((manifest.data for manifest in manifests), key=lambda data: data.images),
        sets=list(sets.values()),
        models=list({model.name: model for m in manifests for model in m.models}.values()),
        measures={name: key for m in manifests for name, key in m.measures.items()},
        notes=list(dict.fromkeys(note for m in manifests for note in m.notes)),
        guessing=list(dict.fromkeys(name for m in manifests for name in m.guessing)),
        failures={name: cause for m in manifests for name, cause in m.failures.items()},
        gallery=[],
        studies=[],
    )
