"""Keeping the cells that earlier commands added to a run folder."""

from spillover.models.non_classes import OTHER_CLASS
from spillover.study.store.finished import Finished
from spillover.study.store.manifest import Manifest, SetRecord
from spillover.support.registry import ATTACHMENTS


def with_earlier_cells(manifest: Manifest, earlier: Manifest, finished: Finished) -> Manifest:
    """Add the earlier cells that this study does not name, unless their model or attack changed."""
    changed, doubtful = changed_and_doubtful(manifest, earlier)
    recipes = {(s.surrogate, s.attack): s.recipe_fingerprint for s in manifest.sets}
    functions = {model.name for model in earlier.models if model.kind == "function"}
    current = {_identity(record): record for record in manifest.sets}
    shelved_sets = []
    kept = dropped = shrunk = 0
    for old in earlier.sets + earlier.shelved_sets:
        record = current.get(_identity(old), old.but(cells=[]))
        cells = {(cell.defence, cell.target): cell for cell in record.cells}
        shelved, versions = [], finished.versions(record)
        same_recipe = recipes.get((old.surrogate, old.attack)) in (None, old.recipe_fingerprint)
        holds = same_recipe and (old.kind == "clean" or earlier.grey == manifest.grey)
        for cell in [cell for cell in old.cells if (cell.defence, cell.target) not in cells]:
            involved, found = {old.surrogate, cell.target}, finished.predictions(cell, versions)
            # Release 0.1.0 stored a function's missing answer as another class.
            unclear = not earlier.code and cell.target in functions and OTHER_CLASS in found
            if involved & changed or unclear or not holds or found.count(None) == len(found):
                dropped += 1
            elif involved & doubtful:
                shelved.append(cell)
            else:
                cells[cell.defence, cell.target] = cell
                kept += 1
                shrunk += len(found) - found.count(None) < cell.images
        current[_identity(old)] = record.but(cells=list(cells.values()))
        shelved_sets += [old.but(cells=shelved)] if shelved else []

    notes = list(manifest.notes)
    if dropped:
        notes.append(
            f"Left out of this folder's earlier results, since their model, attack or images have "
            f"changed: {dropped} cells. Run their command again to bring them up to date."
        )
    if shrunk:
        notes.append(
            "Scored on fewer images than before, since some images, labels or shuffled pairs have "
            f"changed: {shrunk} earlier cells. Run their command again to bring them up to date."
        )
    if kept and earlier.code != manifest.code:
        notes.append(
            f"Made by another version of Spillover or its libraries: {kept} earlier cells. Run "
            "their command again to check them."
        )
    known = {model.name: model for model in earlier.models + earlier.shelved_models}
    others = {c.target for s in current.values() for c in s.cells} - {
        m.name for m in manifest.models
    }
    manifest = manifest.but(
        sets=list(current.values()),
        shelved_sets=shelved_sets,
        models=manifest.models + [model for name, model in known.items() if name in others],
        shelved_models=[model for name, model in known.items() if name in doubtful - changed],
        notes=notes,
    )
    return with_earlier_commands(manifest, earlier) if kept else manifest


def changed_and_doubtful(manifest: Manifest, earlier: Manifest) -> tuple[set[str], set[str]]:
    """The earlier models that have changed, and those that failed, so that nothing shows it."""
    now = {model.name: model.fingerprint for model in manifest.models}
    before = {m.name: m.fingerprint for m in earlier.models + earlier.shelved_models}
    changed = {name for name, was in before.items() if now.get(name, was) != was}
    return changed, {*manifest.failures, *({m.name for m in earlier.shelved_models} - now.keys())}


def with_earlier_commands(manifest: Manifest, earlier: Manifest) -> Manifest:
    joined = {
        name: kind.joined(earlier.attached(name), manifest.attached(name))
        for name, kind in ATTACHMENTS.items()
    }
    return manifest.but(
        commands=list(dict.fromkeys(earlier.commands + manifest.commands)),
        # An earlier release's commands have no settings, and the list would hide that.
        studies=[*earlier.studies, *manifest.studies] if earlier.studies else [],
        **joined,
    )


def forget_relabelled(
    earlier: Manifest, current: Manifest, positions: list[int], finished: Finished
) -> None:
    """Earlier attacks aimed at the old labels of these images, so theirs no longer count."""
    crafted_again = {record.key for record in current.sets}
    for record in earlier.sets + earlier.shelved_sets if positions else ():
        if record.kind == "attack" and record.key not in crafted_again:
            finished.forget(record, positions)


def _identity(record: SetRecord) -> tuple[str, str, float, int]:
    return record.surrogate, record.attack, record.eps, record.seed
