"""The run's tables as CSV."""

import re
from collections.abc import Iterator

import pandas as pd

from spillover.report.run import ReportedRun
from spillover.support.registry import SUMMARIES

_OWN_SUMMARIES = (
    "seeds",
    "transfer_means",
    "comparisons",
    "target_comparisons",
    "worst_case",
    "defences",
    "defence_means",
    "distances",
)
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def summary_names() -> list[str]:
    return [*_OWN_SUMMARIES, *SUMMARIES, "per_class"]


def summaries(run: ReportedRun) -> Iterator[tuple[str, str]]:
    """Each one that has rows, by its name."""
    *attributes, _ = summary_names()
    frames = {name: getattr(run.results, name) for name in attributes}
    if run.strongest is not None:
        attack = run.attack._asdict()
        each = {t: run.results.per_class(target=t, **attack) for t in run.targets.target}
        classes = pd.concat(each, names=["target"]).reset_index()
        frames["per_class"] = classes.assign(**attack)[[*attack, *classes]]
    for name, frame in frames.items():
        if len(frame):
            yield name, document(run, frame.assign(protocol=run.manifest.protocol))


def document(run: ReportedRun, frame: pd.DataFrame) -> str:
    # A line above the header would break readers, so a doubt gets a column.
    frame = frame.assign(**{run.kind: run.doubt}) if run.doubt else frame
    names = frame.select_dtypes(exclude=["number", "bool"])
    guarded = frame.assign(**{column: names[column].map(_as_text) for column in names})
    guarded = guarded.rename(columns=_as_text)
    text: str = guarded.to_csv(index=False, lineterminator="\n")
    # Some Pythons quote a carriage return only if it is part of the line ending.
    return guarded.to_csv(index=False, lineterminator="\r\n") if "\r" in text else text


def _as_text(name: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if isinstance(name, str) and _FORMULA.match(name) else name
