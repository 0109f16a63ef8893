"""Getting a study's models ready: trained, joined, and shown to answer as they should."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from spillover.models.non_classes import NO_ANSWER
from spillover.models.replies import NEVER_ANSWERS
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
from spillover.study.units.labelling import labelled_by
from spillover.support.errors import InputError, ModelError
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
    """With the first surrogate's answers in place of labels, if the data has none."""
    setup, name = plan.setup, next(iter(plan.setup.study.named_surrogates))
    if setup.data.labelled:
        return plan
    if name not in plan.models:
        raise ModelError(f"{name} failed: {run.failures[name]}.")
    run.progress.say(f"The images have no labels, so {name}'s predictions stand in for them.")
    label = partial(
        labelled_by, plan.models[name], workspace=run.workspace, targeted=setup.study.targeted
    )
    setup = replace(setup, images=label(setup.images))
    return replace(plan, setup=setup, pool=plan.pool and label(plan.pool))


def screen(plan: Plan) -> None:
    """On all the data where it has labels, since a small `--limit` would show too little."""
    setup = plan.setup
    data = setup.data.resized(setup.size)
    images = data if data.labelled else setup.images.set
    labeller = next(iter(setup.study.named_surrogates), None)
    for name, model in plan.models.items():
        # The first surrogate's answers stand in for missing labels, and cannot vouch for itself.
        check_single_label(name, model.source, data if name == labeller else images)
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
        classes = plan.models[name].classes.count
        check_above_chance(name, labels[answered], predictions[answered], classes)
    except InputError:
        allowed = plan.setup.study.allow_chance
        if allowed is not True and name not in (allowed or []):
            raise
        run.guessing.append(name)
        run.notes.append(
            f"{name} misses the classes of clean images, so its results, and the attacks crafted "
            "on it, show little."
        )
