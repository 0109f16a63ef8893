"""The run's conditions, as pairs of a name and a fact."""

from collections.abc import Iterable, Iterator

from spillover.report.focus import Focus
from spillover.report.wording import NORMS, budget, counted, listed
from spillover.study.manifest import NO_DEFENCE

_MOST_NAMES = 12


def provenance(focus: Focus) -> Iterator[tuple[str, str]]:
    """What else someone who repeats the run would need to know."""
    manifest = focus.manifest
    yield "Data", f"{manifest.data.source}; hash {manifest.data.fingerprint}"
    for model in manifest.models:
        size = "{} × {} input".format(*model.input_size)
        yield (
            model.name,
            "; ".join(filter(None, [size, model.training, f"hash {model.fingerprint}"])),
        )
    attacks = [record for record in manifest.sets if record.kind == "attack"]
    yield from dict.fromkeys((s.attack, s.recipe) for s in attacks if s.recipe)
    yield from dict.fromkeys(
        (f"Crafting on {s.surrogate}", s.acceleration) for s in attacks if s.acceleration
    )
    if manifest.device:
        yield "Device", manifest.device
    if manifest.libraries:
        yield "Libraries", ", ".join(map(" ".join, manifest.libraries.items()))


def threat_model(focus: Focus) -> Iterator[tuple[str, str]]:
    manifest, cells = focus.manifest, focus.outcomes.cells
    yield "Goal", "A class that the attacker chose." if manifest.targeted else "Any wrong answer."
    if access := " ".join(_access(focus)):
        yield "Access", access
    if budgets := _all(budget(eps, manifest.norm) for eps in focus.budgets if eps):
        kind = "grey images" if manifest.grey else "images"
        pixels = "8-bit {} of {} × {} pixels".format(kind, *manifest.size)
        yield "Budget", f"{NORMS[manifest.norm]} distance up to ε = {budgets}, on {pixels}."
    classes = counted(len(manifest.classes), "class")
    images = f"{focus.images:,} from {manifest.data.source}, which has {classes}."
    if manifest.overlap:
        images += f" Left out because a model was fitted on them: {manifest.overlap:,}."
    yield "Images", focus.labelled(images)
    if defences := _all(name for name in focus.defences if name != NO_DEFENCE):
        yield "Defences", defences
    if seeds := _all(map(str, cells.seed.unique())):
        yield "Seeds", seeds


def _access(focus: Focus) -> Iterator[str]:
    outcomes = focus.outcomes
    by_gradients = [attack for attack in outcomes.attacks if attack not in outcomes.queries]
    if surrogates := _all(dict.fromkeys(attack.surrogate for attack in by_gradients)):
        yield f"The gradients of {surrogates}."
    if queried := _all(dict.fromkeys(attack.surrogate for attack in outcomes.queries)):
        yield f"The scores of {queried}, up to {max(outcomes.queries.values()):,} times an image."
    if known := _all(dict.fromkeys(outcomes.through.values())):
        yield f"For the attacks that go through one, knowledge of the defence: {known}."
    if surrogates and not (queried or known):
        yield "No query to a black-box target, and no knowledge of its weights or defence."


def _all(names: Iterable[str]) -> str:
    return listed(list(names), most=_MOST_NAMES)
