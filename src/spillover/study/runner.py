"""Running a study: check it, do the work that is missing, and write the run folder."""

import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from spillover.data.datasets import safe_in_threads
from spillover.errors import InputError, ModelError, blaming_the_model
from spillover.fingerprint import fingerprint
from spillover.models.devices import choose_device, own_modes
from spillover.models.loading import NamedNetwork
from spillover.models.replies import NEVER_ANSWERS
from spillover.progress import Progress
from spillover.randomness import private_global_state
from spillover.storage import atomic
from spillover.study import assembly
from spillover.study.answer_check import as_it_answers_now
from spillover.study.bench import Bench, release_models
from spillover.study.chance import check_above_chance
from spillover.study.conventions import check_convention
from spillover.study.crafts import Craft
from spillover.study.executors import Executor, Failures, in_process, on_dask
from spillover.study.extending import forget_relabelled, keep_earlier
from spillover.study.fitting import FitUnit, release_features
from spillover.study.folder import RunFolder
from spillover.study.forecast import size_and_time
from spillover.study.holdings import Holdings
from spillover.study.labelling import labelled_by
from spillover.study.manifest import NO_ANSWER, NO_DEFENCE
from spillover.study.models import StudyModel, Untrained
from spillover.study.multi_label import check_single_label
from spillover.study.ownership import Earlier, write_image_list
from spillover.study.pending import Pending, Work
from spillover.study.plan import Plan
from spillover.study.preparation import Setup, set_up
from spillover.study.privacy import for_sharing
from spillover.study.recording import class_names, first_manifest
from spillover.study.scoring import Team, teams
from spillover.study.settings import Study
from spillover.study.sources import Joined
from spillover.study.sweeping import plan_sweep, sweep_table


def run_study(study: Study, folder: RunFolder, command: str, progress: Progress) -> Failures:
    """Run in a folder that the caller has locked, and return the full causes of any failures."""
    with own_modes(choose_device(study.device)), private_global_state():
        run = _Run(set_up(study, progress), folder, command, progress)
        executor = (
            on_dask(study.device, study.workers, study.scheduler, run.bench.folder.path)
            if study.workers or study.scheduler
            else in_process(study.device, read_ahead=safe_in_threads(run.setup.data))
        )
        try:
            with executor as execute:
                run.work(execute)
        finally:
            release_models()
        run.save()
    return run.manifest.failures


def _named(team: Team) -> str:
    return f"{team[0]} and {len(team) - 1} more" if team[1:] else team[0]


class _Run:
    def __init__(self, setup: Setup, folder: RunFolder, command: str, progress: Progress) -> None:
        self.setup, self.study, self.progress = setup, setup.study, progress
        self.bench = Bench(
            run=uuid.uuid4().hex,
            folder=RunFolder(Path(folder.path).absolute()),
            classes=setup.classes,
            sample=setup.sample,
            device_name=self.study.device,
            precision=self.study.precision,
            chunk=self.study.chunk,
        )
        self.holdings = Holdings(self.bench.ledger, setup.images)
        self.manifest = first_manifest(setup, command)
        self.earlier = Earlier.find(folder, setup.images)
        if self.earlier:
            self.earlier.check_extended_by(self.manifest, setup.images, setup.data.ids)
            self.manifest.pool = self.earlier.manifest.pool
            self.manifest.calibrations = dict(self.earlier.manifest.calibrations)
        progress.say("Checking the models...")
        self.inspected = setup.inspect_all(self.manifest.failures)
        for name, cause in self.manifest.failures.items():
            progress.say(f"{name} failed, and is left out: {cause}")
        self.pool = None
        if any(craft.recipe.needs_pool for craft in setup.crafts):
            self.pool = setup.pool(self.manifest.pool)
            self.manifest.pool = self.pool.set.ids

    def work(self, execute: Executor) -> None:
        self.execute = execute
        self._record_start()
        models = self._as_they_answer_now(self._fit_models())
        self.manifest.models = [models[name].record for name in self.study.models if name in models]
        self.manifest.classes = class_names(self.setup, models.values(), self.earlier)
        if not self.setup.data.labelled:
            self._label(models)
        self._screen(models)
        plan = Plan(self.setup, models, self.pool)
        pending = Pending(plan, self.bench, self.holdings)
        scored = teams(models[model.name] for model in self.manifest.models)
        for team in scored:
            self._do(f"Scoring clean images on {_named(team)}", pending.scoring(team, clean=True))
            for name in team:
                self._check_accuracy(plan, models[name])

        plan.add_noise()
        for craft in (craft for craft in self.setup.crafts if craft.surrogate in models):
            plan.add_attack(self._calibrated(craft, models[craft.surrogate]))
        self._record_start()
        before = self.earlier.manifest.sets if self.earlier else []
        self._do("Checking earlier work", pending.rechecking(before))
        crafting = pending.making("attack")
        if forecast := size_and_time(plan, self.bench, crafting.weight):
            self.progress.say(forecast)
        self._do("Crafting", crafting)
        self._do("Making the controls", pending.making("noise", "shuffled"))
        for team in scored:
            self._do(f"Scoring on {_named(team)}", pending.scoring(team, clean=False))
        self.manifest.sweeps = [
            plan_sweep(self.bench, models[name], site, self.study.seeds[0])
            for name in self.study.named_surrogates
            if name in models
            for site in dict.fromkeys(self.study.sweeps)
        ]
        self._do("Sweeping feature transformations", pending.sweeping(self.manifest.sweeps))
        self.manifest.sets = plan.sets
        if self.manifest.failures:
            self.manifest.sets = assembly.complete_sets(plan.sets, self.holdings)

    def _do(self, label: str, work: Work) -> None:
        if work.weight:
            with self.progress.bar(label, work.weight) as advance:
                self.execute(work, advance, self.manifest.failures)

    def _record_start(self) -> None:
        """Claim the folder and freeze what later runs must agree on, leaving its results whole."""
        frozen = {"pool": self.manifest.pool, "calibrations": self.manifest.calibrations}
        manifest = (
            self.earlier.manifest.model_copy(update=frozen) if self.earlier else self.manifest
        )
        self.bench.folder.write_manifest(for_sharing(manifest))
        if not self.earlier:
            write_image_list(self.bench.folder, self.setup.images)

    def _fit_models(self) -> dict[str, StudyModel]:
        units, work = {}, Work()
        for name, model in self.inspected.items():
            if isinstance(model, Untrained):
                assert self.setup.train is not None
                unit = FitUnit(
                    name, model, self.setup.train, self.study.device, self.study.precision
                )
                units[name] = unit
                if isinstance(model.source, NamedNetwork) and model.source.pretrained:
                    self.progress.say(f"{name} is fine-tuned on the training images' classes.")
                if not unit.folder.complete:
                    work.add(unit.weight, partial(units.__getitem__, name))
        self._do("Training", work)
        release_features()

        models = {}
        for name, model in self.inspected.items():
            if name in self.manifest.failures:
                continue
            try:
                ready = self.setup.inspect(name, units[name].folder) if name in units else model
            except ModelError as error:
                self.manifest.failures[name] = f"after training, {error}"
            else:
                assert isinstance(ready, StudyModel)
                models[name] = ready
        for name, members in self.setup.ensembles.items():
            if lost := [member for member in members if member not in models]:
                self.manifest.failures[name] = f"its member {lost[0]} failed"
            else:
                joined = self.setup.inspect(name, Joined(tuple(models[m].source for m in members)))
                assert isinstance(joined, StudyModel)
                models[name] = joined
        return models

    def _as_they_answer_now(self, models: dict[str, StudyModel]) -> dict[str, StudyModel]:
        # Last first, so that the model that is scored first is still loaded.
        for name in reversed(self.study.models):
            if name in models and models[name].runs_users_code:
                try:
                    models[name], changed = as_it_answers_now(
                        models[name], self.setup.images, self.bench
                    )
                except ModelError as error:
                    self.manifest.failures[name] = str(error)
                    del models[name]
                else:
                    if changed:
                        self.progress.say(f"{name} answers differently now, so its work is redone.")
        return models

    def _label(self, models: dict[str, StudyModel]) -> None:
        name = next(iter(self.study.named_surrogates))
        if name not in models:
            raise ModelError(f"{name} failed: {self.manifest.failures[name]}.")
        self.progress.say(f"The images have no labels, so {name}'s predictions stand in for them.")
        label = partial(labelled_by, models[name], bench=self.bench, targeted=self.study.targeted)
        self.setup.images, self.pool = label(self.setup.images), self.pool and label(self.pool)
        self.manifest.labelled_by, self.manifest.data = name, self.setup.images.record()

    def _screen(self, models: dict[str, StudyModel]) -> None:
        """On all the data where it has labels, since a small `--limit` would show too little."""
        setup = self.setup
        images = setup.data.resized(setup.size) if setup.data.labelled else setup.images.set
        for name, model in models.items():
            check_single_label(name, model.source, images)
            check_convention(model, images)

    def _check_accuracy(self, plan: Plan, model: StudyModel) -> None:
        if model.name in self.manifest.failures:
            return
        clean = plan.sets[0]
        (cell,) = (c for c in clean.cells if (c.defence, c.target) == (NO_DEFENCE, model.name))
        predictions = np.array(self.holdings.predictions(cell, self.holdings.versions(clean)))
        labels, answered = self.setup.images.set.labels, predictions != NO_ANSWER
        if not answered.any():
            self.manifest.failures[model.name] = NEVER_ANSWERS
            return
        try:
            check_above_chance(
                model.name, labels[answered], predictions[answered], model.classes.count
            )
        except InputError:
            allowed = self.study.allow_chance
            if allowed is not True and model.name not in (allowed or []):
                raise
            self.manifest.guessing.append(model.name)
            self.manifest.notes.append(
                f"{model.name} misses the classes of clean images, so its results, and the attacks "
                "crafted on it, show little."
            )

    def _calibrated(self, craft: Craft, model: StudyModel) -> Craft:
        recipe = craft.recipe
        if self.pool is None or not recipe.needs_pool:
            return craft
        key = fingerprint(recipe.parts, model.record.fingerprint, self.pool.digests)
        if key not in self.manifest.calibrations:
            try:
                with blaming_the_model():
                    surrogate = self.bench.surrogate(model)
                    found = recipe.calibrate(surrogate, self.bench.pool(self.pool.set, model))
            except ModelError as error:
                raise InputError(
                    f"Calibrating an attack on {model.name} failed: {error}."
                ) from error
            self.manifest.calibrations[key] = found
        calibration = self.manifest.calibrations[key]
        for part, settings in calibration.items():
            chosen = ", ".join(f"{name}={value}" for name, value in settings.items())
            self.manifest.notes.append(
                f"For {craft.attack} on {model.name}, {part} chose {chosen}."
            )
        return replace(craft, recipe=recipe.calibrated(calibration))

    def save(self) -> None:
        folder, manifest, images = self.bench.folder, self.manifest, self.setup.images
        if earlier := self.earlier:
            forget_relabelled(earlier.manifest, manifest, earlier.relabelled(images), self.holdings)
            if not earlier.has_same_classes(images):
                manifest.notes.append("The classes have changed, so earlier results are left out.")
            elif not self.study.drop_earlier:
                keep_earlier(manifest, earlier.manifest, self.holdings)
        assembly.write_tables(folder, manifest, images, self.holdings)
        manifest.sweeps = [s for s in manifest.sweeps if None not in self.holdings.rows(s.key)]
        if manifest.sweeps:
            with atomic(folder.sweep_file) as partial_file:
                sweep_table(manifest.sweeps, images.set, self.holdings).to_parquet(partial_file)
        else:
            folder.sweep_file.unlink(missing_ok=True)
        manifest.gallery = assembly.write_gallery(folder, images)
        folder.write_manifest(for_sharing(manifest))
        write_image_list(folder, images)
