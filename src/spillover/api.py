"""`run` and `audit`: a study from start to report."""

import json
import os
from pathlib import Path
from typing import Any

from spillover.errors import ModelError
from spillover.progress import Progress
from spillover.report.export import save_run_outputs
from spillover.report.results import Results
from spillover.study.audit import audit_study
from spillover.study.files import load_study
from spillover.study.folder import RunFolder
from spillover.study.ownership import locked
from spillover.study.runner import run_study
from spillover.study.settings import Study


class RunFailed(ModelError):
    """Some models failed. `results` holds what the others gave."""

    def __init__(self, results: Results) -> None:
        causes = " ".join(
            f"{name} failed: {why}." for name, why in results.manifest.failures.items()
        )
        super().__init__(
            f"{causes} All other results are saved in {results.folder.path}. After a fix, the same "
            "command does only what is missing."
        )
        self.results = results


def run(
    study: Study | str | Path, out: str | Path, *, quiet: bool = False, command: str | None = None
) -> Results:
    """Run a study, or a study file, into the folder `out`. Finished work is not done again.

    Raises `InputError` for bad input, and `ModelError` at the end if a model failed. `command` is
    what the report gives for repeating the run; by default it is made from the study.

        >>> results = run(Study(data="photos", surrogates=["resnet18.a1_in1k"]), out="runs/first")
        >>> results.table
    """
    study = study if isinstance(study, Study) else load_study(study)
    folder = RunFolder(Path(out).expanduser())
    with locked(folder):
        run_study(study, folder, command or study.command(folder.path), Progress(quiet=quiet))
        results = Results.open(folder.path)
        save_run_outputs(results)
    if results.manifest.failures:
        raise RunFailed(results)
    return results


def audit(
    target: Any, data: Any, out: str | Path, *, quiet: bool = False, **options: Any
) -> Results:
    """Measure how exposed one classifier is, and what each mitigation gains, into the folder `out`.

    `options` are those of `spillover audit`, plural where they repeat.

        >>> results = audit(pipeline, "photos/test", "audit", train="photos/train")
    """
    arguments = [*map(_as_argument, (target, data, out))]
    arguments += [f"{name}={_as_argument(value)}" for name, value in options.items()]
    command = f"sp.audit({', '.join(arguments)})"
    return run(audit_study(target, data, **options), out, quiet=quiet, command=command)


def _as_argument(value: Any) -> str:
    """Plain values as Python, and `...` for the caller's own objects."""
    try:
        return repr(json.loads(json.dumps(value, default=os.fspath)))
    except TypeError:
        return "..."
