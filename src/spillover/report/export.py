"""Save a run's report into its folder, in each format."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from spillover.analysis.results import Results
from spillover.report.formats import csv, html, latex, markdown
from spillover.report.outline import opening, sections
from spillover.report.run import ReportedRun
from spillover.support.errors import InputError, unknown
from spillover.support.storage import write_atomically
from spillover.support.wording import visible

Format = Literal["html", "markdown", "latex", "csv", "junit"]

_FILES = {
    "csv": "results.csv",
    "html": "report.html",
    "markdown": "report.md",
    "latex": "tables.tex",
    "junit": "junit.xml",
}
_FIGURES, _TABLES, _LATEX = "figures", "tables", "latex"
_BESIDE = {"csv": [_TABLES], "junit": []}
_LISTING = f"{_FIGURES}/.exported"


class Exported(NamedTuple):
    text: str | None
    """What to print, if one text format was asked for."""
    files: list[Path]


def save_run_outputs(results: Results) -> None:
    """Write results.csv and report.html, and renew whatever was exported from the folder before."""
    folder = results.folder.path
    before = _exported_files(folder)
    wanted = {_FILES["csv"], _FILES["html"], *(name.partition("/")[0] for name in before)}
    if _LATEX in wanted:
        wanted.add(_FILES["latex"])
    if (folder / _FIGURES).is_dir():
        wanted.add(_FIGURES)
    contents = dict(_contents(ReportedRun.of(results), wanted))
    _write(folder, contents, kept=[])
    for name in before - contents.keys():
        (folder / name).unlink(missing_ok=True)


def export(results: Results, format: Format | None = None) -> Exported:
    """Write one format, or all. Figures come with every format but CSV and JUnit."""
    if format not in (None, *get_args(Format)):
        raise unknown("format", str(format), get_args(Format))
    wanted = {*_FILES.values(), _FIGURES, _TABLES}
    if format:
        wanted = {_FILES[format], *_BESIDE.get(format, [_FIGURES])}
    contents = dict(_contents(ReportedRun.of(results), wanted))
    if format and _FILES[format] not in contents:
        raise InputError(f"{results.folder.path} is not an audit, so it has no {_FILES[format]}.")
    _write(results.folder.path, contents, kept=_exported_files(results.folder.path))
    text = None
    if format and format != "html":
        # The CSV file keeps a name's control characters, which a terminal would obey.
        lines = str(contents[_FILES[format]]).split("\n")
        text = "\n".join(visible(line.removesuffix("\r")) for line in lines)
    return Exported(text, [results.folder.path / name for name in contents])


def _contents(run: ReportedRun, wanted: Collection[str]) -> Iterator[tuple[str, str | bytes]]:
    """`wanted` names files and folders at the top of the run folder."""
    yield from run.own_files().items()
    if _FILES["csv"] in wanted:
        yield _FILES["csv"], csv.document(run, run.results.table)
    if _TABLES in wanted:
        yield from ((f"{_TABLES}/{name}.csv", text) for name, text in csv.summaries(run))
    outline = sections(run) if {*wanted} - {_FILES["csv"], _FILES["junit"], _TABLES} else []
    if _FILES["html"] in wanted:
        yield _FILES["html"], html.document(run, outline)
    if _FILES["markdown"] in wanted:
        yield _FILES["markdown"], markdown.document(run, outline, _FIGURES)
    if _FILES["latex"] in wanted:
        tables = [table for section in outline for table in section.tables]
        name = run.results.folder.path.resolve().name
        yield (
            _FILES["latex"],
            latex.document(tables, opening(run) if run.is_verdict else None, name),
        )
        doubted = [replace(t, caption=f"{t.caption} {run.doubt or ''}".strip()) for t in tables]
        yield from (
            (f"{_LATEX}/{key}.tex", text) for key, text in latex.files(doubted, name).items()
        )
    for section in outline if _FIGURES in wanted else ():
        for chart in [*section.stand_ins, *section.charts]:
            yield f"{_FIGURES}/{chart.name}.pdf", chart.render("pdf")
            yield f"{_FIGURES}/{chart.name}.png", chart.render("png")


def _exported_files(folder: Path) -> set[str]:
    """Those that are still there. The user's own files under figures/ and tables/ are not."""
    listing = folder / _LISTING
    listed = listing.read_text().split() if listing.is_file() else []
    tables = [f"{_TABLES}/{name}.csv" for name in csv.summary_names()]
    ours = rf"{_FIGURES}/[\w-]+\.(pdf|png)|{_LATEX}/[\w-]+\.tex"
    figures = [name for name in listed if re.fullmatch(ours, name)]
    return {name for name in (*_FILES.values(), *tables, *figures) if (folder / name).is_file()}


def _write(folder: Path, contents: Mapping[str, str | bytes], kept: Collection[str]) -> None:
    for name, content in contents.items():
        write_atomically(folder / name, content)
    if figures := sorted(
        name for name in {*kept, *contents} if name.startswith((_FIGURES, _LATEX))
    ):
        write_atomically(folder / _LISTING, "\n".join(figures))
