"""Getting a study's models ready: trained, joined, and shown to answer as they should."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from spillover.models.non_classes import NO_ANSWER
from spillover.models.replies import NEVER_ANSWERS
from spillover.models.subjects import subjects_of
from spillover.sources.checks.chance import check_above_chance
from spillover.sources.checks.conventions import check_convention
from spillover.sources.checks.multi_label import check_single_label
from spillover.sources.kinds.ensemble import Joined
from spillover.sources.kinds.folder import FolderSource
from spillover.sources.matched import MatchedModel, Untrained
from spillover.study.plan.sets import Plan
from spillover.study.plan.setup import Setup
from spillover.study.run import Run
from spillover.study.store.manifest import NO_DEFENCE
from spillover.study.units.answers import as_it_answers_now
from spillover.study.units.executors import Work
from spillover.study.units.fit import FitUnit
from spillover.study.units.labelling import labelled_by, labels_by
from spillover.study.units.shifts import shift_measures
from spillover.support.errors import InputError, ModelError
from spillover.support.storage import key_of
from spillover.support.user_code.faults import Failure

Models = dict[str, MatchedModel]


def ready_models(
    run: Run, setup: Setup, inspected: Mapping[str, MatchedModel | Untrained]
) -> Models:
    """Those that fail are left out, and named in the run's failures."""
    models = _trained(run, setup, inspected)
    for name, members in setup.ensembles.items():
        if lost := [member for member in members if member not in models]:
            run.failures[name] = f"its member {lost[0]} failed"
        else:
            joined = setup.inspect(name, Joined(tuple(models[member].source for member in members)))
            assert isinstance(joined, MatchedModel)
            models[name] = joined
    # Last first, so that the model that is scored first is still loaded.
    for name in reversed(setup.study.models):
        if name in models and models[name].source.runs_users_code:
            try:
                models[name], changed = as_it_answers_now(models[name], setup.images, run.workspace)
            except ModelError as error:
                run.failures[name] = Failure.of(error)
                del models[name]
            else:
                if changed:
                    run.progress.say(f"{name} answers differently now, so its work is redone.")
    return models


def _trained(run: Run, setup: Setup, inspected: Mapping[str, MatchedModel | Untrained]) -> Models:
    units, work, study = {}, Work(), setup.study
    for name, model in inspected.items():
        if isinstance(model, Untrained):
            assert setup.train is not None
            units[name] = unit = FitUnit(name, model, setup.train, study.device, study.precision)
            if model.trainer.pretrained:
                run.progress.say(f"{name} is fine-tuned on the training images' classes.")
            if not unit.folder.complete:
                work.add(unit.weight, partial(units.__getitem__, name))
    run.do("Training", work)
    for unit in units.values():
        unit.model.trainer.finish()

    models = {}
    for name, model in inspected.items():
        if name in run.failures:
            continue
        try:
            ready = (
                setup.inspect(name, FolderSource(units[name].folder)) if name in units else model
            )
        except ModelError as error:
            run.failures[name] = f"after training, {error}"
        else:
            assert isinstance(ready, MatchedModel)
            models[name] = ready
    return models


def labelled(run: Run, plan: Plan) -> Plan:
    """With all that the models add to a plan: labels if the data has none, and their measures."""
    if plan.setup.labeller:
        plan = _with_labels(run, plan, plan.setup.labeller)
    models = [plan.models[name] for name in plan.setup.study.models if name in plan.models]
    measures = plan.setup.measures | shift_measures(models, run.workspace)
    return replace(plan, setup=replace(plan.setup, measures=measures), models=_as_asked(plan))


def _as_asked(plan: Plan) -> Models:
    """A model's choices hold each image's label, so its results hold for these labels alone."""
    data, labeller, models = plan.setup.data, plan.setup.labeller, dict(plan.models)
    for name, model in plan.models.items():
        if model.record.choices:
            labels = models[labeller].record.fingerprint if labeller else subjects_of(data)
            record = model.record.but(fingerprint=key_of(model.record.fingerprint, labels))
            models[name] = replace(model, record=record)
    return models


def _with_labels(run: Run, plan: Plan, name: str) -> Plan:
    setup, models = plan.setup, plan.models
    if name not in models:
        raise ModelError(f"{name} failed: {run.failures[name]}.")
    run.progress.say(f"The images have no labels, so {name}'s predictions stand in for them.")
    label = partial(
        labelled_by, models[name], workspace=run.workspace, targeted=setup.study.targeted
    )
    images, pool = label(setup.images), plan.pool and label(plan.pool)
    others = partial(labels_by, models[name], run.workspace)
    material = replace(setup.material, scored=images, label=others)
    setup = replace(setup, images=images, material=material)
    # A gallery of the data's own images can be sorted into classes only now.
    sorted_anew = {
        one: setup.inspect(one, source)
        for one, source in setup.sources.items()
        if one in models and source.finds_originals(has_train=setup.train is not None)
    }
    if sorted_anew:
        singles = {one: models[one] for one in setup.sources if one in models}
        models = ready_models(run, setup, singles | sorted_anew)
    return replace(plan, setup=setup, models=models, pool=pool)


def screen(plan: Plan) -> None:
    """On all the data where it has labels, since a small `--limit` would show too little."""
    setup = plan.setup
    data = setup.data.resized(setup.size)
    images = data if data.labelled else setup.images.set
    for name, model in plan.models.items():
        # The model whose answers stand in for missing labels cannot vouch for itself.
        check_single_label(name, model.source, data if name == setup.labeller else images)
        check_convention(model, images)


def check_accuracy(run: Run, plan: Plan, name: str) -> None:
    """Its clean images have been scored."""
    if name in run.failures or (plan.setup.study.hold_out and name in plan.setup.ensembles):
        return
    clean = plan.sets[0]
    (cell,) = (c for c in clean.cells if (c.defence, c.target) == (NO_DEFENCE, name))
    predictions = np.array(run.finished.predictions(cell, run.finished.versions(clean)))
    labels, answered = plan.setup.images.set.labels, predictions != NO_ANSWER
    if not answered.any():
        run.failures[name] = NEVER_ANSWERS
        return
    try:
        classes, choices = plan.models[name].classes.count, plan.models[name].record.choices
        check_above_chance(name, labels[answered], predictions[answered], classes, choices)
    except InputError:
        allowed = plan.setup.study.allow_chance
        if allowed is not True and name not in (allowed or []):
            raise
        run.guessing.append(name)
        run.notes.append(
            f"{name} misses the classes of clean images, so its results, and the attacks crafted "
            "on it, show little."
        )
