"""Running a study: settings → plan → units → store. No stage changes what it was handed."""

import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from spillover.attacks.recipe import Calibration, Recipe
from spillover.data.readers.datasets import safe_in_threads
from spillover.data.scanned import ScannedImages
from spillover.models.runtime.devices import choose_device, own_modes
from spillover.sources.matched import MatchedModel
from spillover.study.models import check_accuracy, labelled, ready_models, screen
from spillover.study.plan.sets import Plan
from spillover.study.plan.setup import Setup, set_up
from spillover.study.recording import claim, first_manifest, store
from spillover.study.run import Run
from spillover.study.settings.study import Study
from spillover.study.store.earlier import Earlier, held_ids
from spillover.study.store.finished import Finished
from spillover.study.store.folder import RunFolder
from spillover.study.store.manifest import Manifest
from spillover.study.units.executors import Executor, Failures, in_process, on_dask
from spillover.study.units.forecast import size_and_time
from spillover.study.units.missing_images import MissingImages
from spillover.study.units.missing_scores import MissingScores
from spillover.study.units.score import teams
from spillover.study.units.workspace import Workspace, release_models
from spillover.support.errors import InputError, ModelError, blaming_the_model
from spillover.support.progress import Progress
from spillover.support.randomness import private_global_state
from spillover.support.registry import EXTRAS
from spillover.support.user_code.fingerprint import fingerprint
from spillover.threats.budgets import spell_eps

Calibrations = dict[str, dict[str, dict[str, Any]]]


def run_study(study: Study, folder: RunFolder, command: str, progress: Progress) -> Failures:
    """Run in a folder that the caller has locked, and return the full causes of any failures."""
    with own_modes(choose_device(study.device)), private_global_state():
        setup = set_up(study, folder.path, progress, held_ids(folder))
        started, earlier = first_manifest(setup, command), Earlier.find(folder, setup.images)
        if earlier:
            earlier.check_extended_by(started, setup.images, setup.data.ids)
        before = earlier.manifest if earlier else started
        progress.say("Checking the models...")
        inspected, failures = setup.inspect_all()
        for name, cause in failures.items():
            progress.say(f"{name} failed, and is left out: {cause}")
        needs_pool = any(attack.recipe.needs_pool for attack in setup.attacks)
        pool = setup.pool(before.pool) if needs_pool else None
        started = started.but(
            pool=pool.set.ids if pool else before.pool, calibrations=before.calibrations
        )

        workspace = _workspace(setup, folder)
        finished = Finished(workspace.ledger, setup.images)
        try:
            with _executor(setup, workspace) as execute:
                run = Run(workspace, finished, execute, progress, failures)
                run.notes.extend(filter(None, [setup.data.credit]))
                claim(folder, started, setup, earlier)
                plan = labelled(run, Plan(setup, ready_models(run, setup, inspected), pool))
                screen(plan)
                paces = _score(run, plan, clean=True)
                plan, calibrations = _with_attacks(run, plan, before.calibrations)
                claim(folder, started := started.but(calibrations=calibrations), setup, earlier)
                _craft(run, plan, before, paces)
                _score(run, plan, clean=False)
                extras = [kind(run, plan) for kind in EXTRAS.values()]
                for extra in extras:
                    extra.work()
        finally:
            release_models()
        store(run, plan, started, earlier, extras)
    return failures


def _workspace(setup: Setup, folder: RunFolder) -> Workspace:
    return Workspace(
        run=uuid.uuid4().hex,
        folder=RunFolder(Path(folder.path).absolute()),
        classes=setup.classes,
        sample=setup.sample,
        device_name=setup.study.device,
        precision=setup.study.precision,
        chunk=setup.study.chunk,
        shard=setup.study.shard,
    )


def _executor(setup: Setup, workspace: Workspace) -> AbstractContextManager[Executor]:
    study = setup.study
    if study.workers or study.scheduler:
        return on_dask(study.device, study.workers, study.scheduler, workspace.folder.path)
    return in_process(study.device, read_ahead=safe_in_threads(setup.data))


def _score(run: Run, plan: Plan, *, clean: bool) -> dict[str, float]:
    """Gives the seconds that each model took for an image, loading included."""
    missing = MissingScores(plan, run.workspace, run.finished)
    paces: dict[str, float] = {}
    for team in teams(plan.models[name] for name in plan.setup.study.models if name in plan.models):
        named = f"{team[0]} and {len(team) - 1} more" if team[1:] else team[0]
        label = f"Scoring clean images on {named}" if clean else f"Scoring on {named}"
        paces |= dict.fromkeys(team, run.do(label, missing.work(team, clean=clean)))
        for name in team if clean else ():
            check_accuracy(run, plan, name)
    return paces


def _with_attacks(run: Run, plan: Plan, frozen: Calibrations) -> tuple[Plan, Calibrations]:
    """Each attack is calibrated once for a folder, so that later commands agree with it."""
    attacks, calibrations, pool = [], dict(frozen), plan.pool
    for attack in plan.setup.attacks:
        lacks_target = attack.asks_the_target and not plan.asked_by(attack.recipe)
        if attack.surrogate not in plan.models or lacks_target:
            continue
        model, recipe = plan.models[attack.surrogate], attack.recipe
        if pool and recipe.needs_pool:
            key = fingerprint(recipe.parts, model.record.fingerprint, pool.digests)
            if key not in calibrations:
                calibrations[key] = _calibration(recipe, model, pool, run.workspace)
            for part, settings in calibrations[key].items():
                chosen = ", ".join(f"{name}={value}" for name, value in settings.items())
                run.notes.append(f"For {attack.attack} on {model.name}, {part} chose {chosen}.")
            recipe = recipe.calibrated(calibrations[key])
        attacks.append(replace(attack, recipe=recipe))
    return replace(plan, attacks=attacks), calibrations


def _calibration(
    recipe: Recipe, model: MatchedModel, pool: ScannedImages, workspace: Workspace
) -> Calibration:
    try:
        with blaming_the_model():
            return recipe.calibrate(workspace.surrogate(model), workspace.pool(pool.set, model))
    except ModelError as error:
        raise InputError(f"Calibrating an attack on {model.name} failed: {error}.") from error


def _craft(run: Run, plan: Plan, before: Manifest, paces: Mapping[str, float]) -> None:
    missing = MissingImages(plan, run.workspace, run.finished, paces)
    run.do("Checking earlier work", missing.checks(before.sets))
    study = plan.setup.study
    if study.thorough and study.thorough < len(plan.setup.images):
        # Each budget's scores decide what is left to attack at the next.
        for eps in sorted({record.eps for record in plan.sets if record.kind == "attack"}):
            crafting = missing.work("attack", up_to=eps)
            run.do(f"Crafting at {spell_eps(eps, study.norm)}", crafting)
            _score(run, plan, clean=False)
    else:
        crafting = missing.work("attack")
        if forecast := size_and_time(plan, run.workspace, missing.passes_left, paces):
            run.progress.say(forecast)
        run.do("Crafting", crafting)
    run.do("Making the controls", missing.work("noise", "shuffled"))
