"""`run` and `audit`: a study from start to report."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spillover.analysis.results import Results
from spillover.auditing.baseline import check_comparable, read_baseline
from spillover.auditing.settings import audit_study
from spillover.auditing.withdrawal import withdraw_pass
from spillover.report.export import save_run_outputs
from spillover.study.runner import run_study
from spillover.study.settings.files import load_studies
from spillover.study.settings.study import Study
from spillover.study.store.folder import RunFolder
from spillover.study.store.lock import locked
from spillover.support.errors import ModelError
from spillover.support.process.collector import old_objects_skipped
from spillover.support.progress import Progress, obeys_quiet
from spillover.support.user_code.faults import Failure


class RunFailed(ModelError):
    """Some models or attacks failed. `results` holds what the others gave."""

    def __init__(self, results: Results, failures: Mapping[str, str]) -> None:
        causes = " ".join(f"{name} failed: {why}." for name, why in failures.items())
        super().__init__(
            f"{causes} All other results are saved in {results.folder.path}. After a fix, the same "
            "command does only what is missing."
        )
        self.results, self.failures = results, dict(failures)
        known = [cause for cause in failures.values() if isinstance(cause, Failure)]
        self.__cause__ = next((cause.error for cause in known if cause.error), None)
        self.traces = list(dict.fromkeys(cause.trace for cause in known if cause.trace))
        for cause in known:
            if cause.trace and cause.error is not self.__cause__:
                self.add_note(cause.trace)


@obeys_quiet
def run(
    study: Study | str | Path, out: str | Path, *, quiet: bool = False, command: str | None = None
) -> Results:
    """Run a study, a study file or a run's manifest.json into `out`. Finished work is not redone.

    Raises `InputError` for bad input, and `ModelError` at the end if a model failed. `command` is
    what the report gives for repeating the run; by default it is made from the study. With `quiet`,
    nothing is printed.

        >>> results = run(Study(data="photos", surrogates=["resnet18.a1_in1k"]), out="runs/first")
        >>> results.table
    """
    if not isinstance(study, Study):
        return run_each(load_studies(study), out, quiet=quiet, command=command)
    folder = RunFolder(Path(out).expanduser())
    with locked(folder), old_objects_skipped():
        command = command or study.command(folder.path)
        failures = run_study(study, folder, command, Progress(quiet=quiet))
        results = Results.open(folder.path)
        save_run_outputs(results)
    if failures:
        raise RunFailed(results, failures)
    return results


def run_each(studies: Sequence[Study], out: str | Path, **options: Any) -> Results:
    """In turn, into one folder. A model that fails in one does not keep the others from running."""
    failures: dict[str, str] = {}
    for study in studies:
        try:
            results = run(study, out, **options)
        except RunFailed as failed:
            results, failures = failed.results, failures | failed.failures
    if failures:
        raise RunFailed(results, failures)
    return results


@obeys_quiet
def audit(
    target: Any,
    data: Any,
    out: str | Path,
    *,
    quiet: bool = False,
    command: str | None = None,
    **options: Any,
) -> Results:
    """Measure how exposed one classifier is, and what each mitigation gains, into the folder `out`.

    `options` are those of `spillover audit`, plural where they repeat. With `fail_above` and no
    `limit`, images are added until the interval lies on one side of it, or none are left.

        >>> results = audit(pipeline, "photos/test", "audit", train="photos/train")
        >>> results.verdict.gate
    """
    arguments = [*map(_as_argument, (target, data, out))]
    arguments += [f"{name}={_as_argument(value)}" for name, value in options.items()]
    command = command or f"sp.audit({', '.join(arguments)})"
    folder = RunFolder(Path(out).expanduser())
    images = 0
    if folder.manifest_file.is_file():
        images = folder.read_manifest().data.images
        withdraw_pass(folder)
    progress = Progress(quiet=quiet)
    if earlier := options.get("baseline"):
        options["baseline"] = read_baseline(Path(earlier).expanduser(), folder)
    while True:
        with locked(folder):
            study = audit_study(
                target,
                data,
                at_least=images,
                begin=lambda source: source.begin(folder.path, progress),
                **options,
            )
        check_comparable(study)
        results = run(study, out, quiet=quiet, command=command)
        available = study.attached("audit").available
        verdict, used = results.verdict, results.manifest.data.images
        more_at_hand = study.limit == used < available and not options.get("limit")
        if verdict.gaps or not (verdict.undecided and more_at_hand):
            return results
        images = min(2 * used, available)
        progress.say(f"{verdict.undecided.cause} Going on to {images:,} images.")


def _as_argument(value: Any) -> str:
    """Plain values as Python, and `...` for the caller's own objects."""
    try:
        return repr(json.loads(json.dumps(value, default=os.fspath)))
    except TypeError:
        return "..."
