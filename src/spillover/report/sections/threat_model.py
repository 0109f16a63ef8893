"""The run's conditions, as pairs of a name and a fact."""

from collections.abc import Iterable, Iterator

from spillover.report.document import Section
from spillover.report.run import ReportedRun
from spillover.sources.record import ModelRecord
from spillover.study.store.manifest import NO_DEFENCE
from spillover.support.wording import counted, listed
from spillover.threats.budgets import budget
from spillover.threats.catalogue import threat_of

_MOST_NAMES = 12


def section(run: ReportedRun) -> Section:
    return Section("Threat model", facts=list(_threat_model(run)))


def _threat_model(run: ReportedRun) -> Iterator[tuple[str, str]]:
    manifest, cells = run.manifest, run.outcomes.cells
    yield "Goal", "A class that the attacker chose." if manifest.targeted else "Any wrong answer."
    if access := " ".join(_access(run)):
        yield "Access", access
    if budgets := _all(budget(eps, manifest.norm) for eps in run.budgets if eps):
        kind = "grey images" if manifest.grey else "images"
        pixels = "8-bit {} of {} × {} pixels".format(kind, *manifest.size)
        threat = threat_of(manifest.norm)
        limit = f"{threat.label} distance up to ε = {budgets}"
        if not threat.is_ball:
            limit = f"A square with any values on {budgets} of the area, at a random place"
        yield "Budget", f"{limit}, on {pixels}."
    if manifest.study.get("universal") and manifest.train:
        yield "Universal", f"One change for all images, made from those of {manifest.train.source}."
    classes = counted(len(manifest.classes), "class")
    images = f"{run.images:,} from {manifest.data.source}, which has {classes}."
    if manifest.overlap:
        images += f" Left out because a model was fitted on them: {manifest.overlap:,}."
    yield "Images", run.labelled(images)
    if answers := " ".join(filter(None, map(_how_it_answers, manifest.models))):
        yield "Encoders", answers
    if defences := _all(name for name in run.defences if name != NO_DEFENCE):
        yield "Defences", defences
    if seeds := _all(map(str, cells.seed.unique())):
        yield "Seeds", seeds


def _how_it_answers(model: ModelRecord) -> str | None:
    if model.template:
        return f"{model.name} chooses among {model.prompts:,} prompts: “{model.template}”"
    if model.gallery == "classes":
        return (
            f"{model.name} answers with the class of its nearest neighbour in a gallery of "
            f"{model.gallery_size:,} training images."
        )
    if model.gallery == "originals":
        return (
            f"{model.name} is right if it finds the image's own original in a gallery of "
            f"{model.gallery_size:,} clean images."
        )
    return None


def _access(run: ReportedRun) -> Iterator[str]:
    outcomes = run.outcomes
    attacks = [record for record in run.manifest.sets if record.kind == "attack"]
    by_gradients = (record.surrogate for record in attacks if record.asked or not record.queries)
    if surrogates := _all(dict.fromkeys(by_gradients)):
        yield f"The gradients of {surrogates}."
    asking = [record for record in attacks if record.queries]
    if queried := _all(dict.fromkeys(record.asked or record.surrogate for record in asking)):
        answers = "labels" if all(record.asked for record in asking) else "scores"
        most = max(record.queries for record in asking)
        yield f"The {answers} of {queried}, up to {most:,} times an image."
    if known := _all(dict.fromkeys(outcomes.through.values())):
        yield f"For the attacks that go through one, knowledge of the defence: {known}."
    if surrogates and not (queried or known):
        yield "No query to a black-box target, and no knowledge of its weights or defence."


def _all(names: Iterable[str]) -> str:
    return listed(list(names), most=_MOST_NAMES)
