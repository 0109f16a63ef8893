"""Keeping the cells that earlier commands added to a run folder."""

from spillover.study.holdings import Holdings
from spillover.study.manifest import CellRecord, Manifest, SetRecord


def keep_earlier(manifest: Manifest, earlier: Manifest, holdings: Holdings) -> None:
    """Add the earlier cells that this study does not name, unless their model or attack changed."""
    models = {model.name: model.fingerprint for model in manifest.models}
    earlier_models = {m.name: m for m in earlier.models + earlier.shelved_models}.values()
    changed = {m.name for m in earlier_models if models.get(m.name, m.fingerprint) != m.fingerprint}
    # Nothing shows whether a model that failed has changed.
    doubtful = {*manifest.failures, *({m.name for m in earlier.shelved_models} - models.keys())}
    recipes = {(s.surrogate, s.attack): s.recipe_fingerprint for s in manifest.sets}
    current = {_identity(record): record for record in manifest.sets}
    kept = dropped = shrunk = 0
    for old in earlier.sets + earlier.shelved_sets:
        record = current.setdefault(_identity(old), old.model_copy(update={"cells": []}))
        named = {(cell.defence, cell.target) for cell in record.cells}
        shelved: list[CellRecord] = []
        same_recipe = recipes.get((old.surrogate, old.attack)) in (None, old.recipe_fingerprint)
        for cell in (cell for cell in old.cells if (cell.defence, cell.target) not in named):
            involved = {old.surrogate, cell.target}
            found = holdings.predictions(cell, holdings.versions(record))
            if involved & changed or not same_recipe or found.count(None) == len(found):
                dropped += 1
            elif involved & doubtful:
                shelved.append(cell)
            else:
                record.cells.append(cell)
                kept += 1
                shrunk += len(found) - found.count(None) < cell.images
        if shelved:
            manifest.shelved_sets.append(old.model_copy(update={"cells": shelved}))

    manifest.sets = list(current.values())
    manifest.shelved_models = [m for m in earlier_models if m.name in doubtful - changed]
    swept = {(sweep.surrogate, sweep.site) for sweep in manifest.sweeps}
    for sweep in (sweep for sweep in earlier.sweeps if (sweep.surrogate, sweep.site) not in swept):
        if sweep.surrogate in changed | doubtful or None in holdings.rows(sweep.key):
            manifest.notes.append(
                f"The earlier sweep of {sweep.surrogate} at {sweep.site} is left out, since its "
                "model or images have changed. Run its command again to bring it up to date."
            )
        else:
            manifest.sweeps.append(sweep)
            kept += 1
    if dropped:
        manifest.notes.append(
            f"Left out of this folder's earlier results, since their model, attack or images have "
            f"changed: {dropped} cells. Run their command again to bring them up to date."
        )
    if shrunk:
        manifest.notes.append(
            "Scored on fewer images than before, since some images, labels or shuffled pairs have "
            f"changed: {shrunk} earlier cells. Run their command again to bring them up to date."
        )
    if kept:
        scored = {cell.target for record in manifest.sets for cell in record.cells}
        manifest.models += [m for m in earlier_models if m.name in scored - models.keys()]
        manifest.commands = list(dict.fromkeys(earlier.commands + manifest.commands))
        tables = {(t.title, t.table): t for t in earlier.published + manifest.published}
        manifest.published = list(tables.values())


def forget_relabelled(
    earlier: Manifest, current: Manifest, positions: list[int], holdings: Holdings
) -> None:
    """Earlier attacks aimed at the old labels of these images, so theirs no longer count."""
    crafted_again = {record.key for record in current.sets}
    for record in earlier.sets + earlier.shelved_sets if positions else ():
        if record.kind == "attack" and record.key not in crafted_again:
            holdings.forget(record, positions)


def _identity(record: SetRecord) -> tuple[str, str, float, int]:
    return record.surrogate, record.attack, record.eps, record.seed
