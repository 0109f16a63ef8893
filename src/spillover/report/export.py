"""Save a run's report into its folder, in each format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import pandas as pd

from spillover.errors import unknown
from spillover.report import latex, markdown, page
from spillover.report.focus import Focus
from spillover.report.layout import Section
from spillover.report.outline import opening, sections
from spillover.report.results import Results
from spillover.report.wording import visible
from spillover.storage import write_atomically

Format = Literal["html", "markdown", "latex", "csv"]

_FILES = {
    "csv": "results.csv",
    "html": "report.html",
    "markdown": "report.md",
    "latex": "tables.tex",
}
_FIGURES = "figures"
_SUMMARIES = [
    *["seeds", "transfer_means", "comparisons", "target_comparisons", "worst_case"],
    *["defences", "defence_means", "distances", "published", "sweep"],
    *["exposure", "mitigations"],
]
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Exported(NamedTuple):
    text: str | None
    """What to print, if one text format was asked for."""
    files: list[Path]


def save_run_outputs(results: Results) -> None:
    """Write results.csv and report.html."""
    write_atomically(results.folder.path / _FILES["csv"], _csv(results.table))
    focus = Focus(results)
    write_atomically(results.folder.path / _FILES["html"], page.document(focus, sections(focus)))


def export(results: Results, format: Format | None = None) -> Exported:
    """Write one format, or all. Figures come with every format but CSV."""
    if format not in (None, *get_args(Format)):
        raise unknown("format", str(format), get_args(Format))
    contents: dict[str, str | bytes] = {}
    if format in (None, "csv"):
        contents |= _spreadsheets(results)
    if format != "csv":
        contents |= _documents(Focus(results), format)
    for name, content in contents.items():
        write_atomically(results.folder.path / name, content)
    text = None
    if format in ("markdown", "latex", "csv"):
        # The CSV file keeps a name's control characters, which a terminal would obey.
        lines = str(contents[_FILES[format]]).split("\n")
        text = "\n".join(visible(line.removesuffix("\r")) for line in lines)
    return Exported(text, [results.folder.path / name for name in contents])


def _spreadsheets(results: Results) -> Iterator[tuple[str, str]]:
    yield _FILES["csv"], _csv(results.table)
    summaries = {name: getattr(results, name) for name in _SUMMARIES}
    focus = Focus(results)
    if focus.strongest is not None:
        attack = focus.attack._asdict()
        frames = {t: results.per_class(target=t, **attack) for t in focus.targets.target}
        classes = pd.concat(frames, names=["target"]).reset_index()
        summaries["per_class"] = classes.assign(**attack)[[*attack, *classes]]
    for name, frame in summaries.items():
        if len(frame):
            yield f"tables/{name}.csv", _csv(frame.assign(protocol=results.manifest.protocol))


def _documents(focus: Focus, format: Format | None) -> Iterator[tuple[str, str | bytes]]:
    outline = sections(focus)
    if format in (None, "html"):
        yield _FILES["html"], page.document(focus, outline)
    if format in (None, "markdown"):
        yield _FILES["markdown"], markdown.document(focus, outline, _FIGURES)
    if format in (None, "latex"):
        tables = [table for section in outline for table in section.tables]
        yield (
            _FILES["latex"],
            latex.document(tables, opening(focus) if focus.manifest.audit else None),
        )
    yield from _figures(outline)


def _figures(outline: list[Section]) -> Iterator[tuple[str, bytes]]:
    for section in outline:
        for chart in [*section.stand_ins, *section.charts]:
            yield f"{_FIGURES}/{chart.name}.pdf", chart.render("pdf")
            yield f"{_FIGURES}/{chart.name}.png", chart.render("png")


def _csv(frame: pd.DataFrame) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""

    def as_text(name: str) -> str:
        return f"'{name}" if _FORMULA.match(name) else name

    names = frame.select_dtypes(exclude=["number", "bool"])
    guarded = frame.assign(**{column: names[column].map(as_text) for column in names})
    text: str = guarded.to_csv(index=False, lineterminator="\n")
    # Some Pythons quote a carriage return only if it is part of the line ending.
    return guarded.to_csv(index=False, lineterminator="\r\n") if "\r" in text else text
