"""Comparing an audit with an earlier one, image by image."""

from pathlib import Path

import numpy as np
import pandas as pd

from spillover.analysis.comparisons import with_verdicts
from spillover.analysis.results import Results
from spillover.analysis.statistics import Difference, mean_rate, paired_difference
from spillover.auditing.exposure import holding
from spillover.auditing.record import Baseline, Question, audit_of
from spillover.study.settings.study import Study
from spillover.study.store.folder import RunFolder
from spillover.support.errors import InputError
from spillover.threats.budgets import spell_eps

_HELD, _LOST, _UNKNOWN = "1", "0", "-"
_COLUMNS = ["eps", "baseline_accuracy", "accuracy", *Difference._fields]


def read_baseline(path: Path, out: RunFolder) -> Baseline:
    if path.resolve() == out.path.resolve():
        raise InputError(f"--baseline and --out are both {path}. Give this audit a new folder.")
    results = Results.open(path)
    if not audit_of(results.manifest):
        raise InputError(f"{path} is a study, and --baseline takes the folder of an audit.")
    return _outcomes_of(results, complete=not results.verdict.gaps)


def check_comparable(study: Study) -> None:
    if not (baseline := study.attached("audit").baseline):
        return
    if (baseline.size, baseline.norm) != (study.size, _threat(study.norm, study.universal)):
        raise InputError(
            f"The baseline was attacked in {baseline.norm} at {baseline.size[0]} × "
            f"{baseline.size[1]} pixels, and this audit would not be. Give the same threat and "
            "--size."
        )
    if lacking := [eps for eps in study.budgets if eps not in baseline.held]:
        raise InputError(
            f"The baseline has no results at ε = {spell_eps(lacking[0], study.norm)}. Give the "
            "same --eps to both audits."
        )


def _threat(norm: str, universal: bool) -> str:
    return f"universal {norm}" if universal else norm


def against_baseline(results: Results) -> pd.DataFrame:
    """The accuracy under every attack, less the baseline's on the same images. ε = 0 is clean."""
    audit, records = audit_of(results.manifest), []
    if audit and (before := audit.baseline):
        now = _outcomes_of(results)
        places = {image: place for place, image in enumerate(before.images)}
        shared = [(own, places[image]) for own, image in enumerate(now.images) if image in places]
        own, theirs = np.array(shared, np.int64).reshape(-1, 2).T
        for eps in sorted(now.held.keys() & before.held.keys()):
            new, old = (
                np.array([*now.held[eps]])[None, own],
                np.array([*before.held[eps]])[None, theirs],
            )
            known = ((new != _UNKNOWN) & (old != _UNKNOWN)).astype(np.int64)
            hits = [(each == _HELD) * known for each in (old, new)]
            rates = [mean_rate(each, known).rate for each in hits]
            records.append((eps, *rates, *paired_difference(hits[1], hits[0], known)))
    frame = pd.DataFrame(records, columns=_COLUMNS)
    return with_verdicts(frame.assign(clean=frame.eps == 0), ["clean"]).drop(columns="clean")


def _outcomes_of(results: Results, complete: bool = True) -> Baseline:
    listed = results.folder.read_images().set_index("id").loc[results.outcomes.ids]
    held = {
        eps: "".join(np.where(scored, np.where(survived, _HELD, _LOST), _UNKNOWN))
        for eps, (scored, survived) in holding(results).items()
    }
    return Baseline(
        folder=results.folder.path.name,
        complete=complete,
        scores_only=results.manifest.attached("audit").scores_only,
        question=Question.put_to_target(results.manifest),
        size=results.manifest.size,
        norm=_threat(results.manifest.norm, results.manifest.study.get("universal", False)),
        images=[digest[:16] for digest in listed.digest],
        held=held,
    )
