"""Save a run's report into its folder, in each format."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import pandas as pd

from spillover.errors import unknown
from spillover.report import audit_json, latex, markdown, page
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
_FIGURES, _TABLES = "figures", "tables"
_LISTING = f"{_FIGURES}/.exported"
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
    """Write results.csv and report.html, and renew whatever was exported from the folder before."""
    folder, focus = results.folder.path, Focus(results)
    before = _exported_files(folder)
    formats = [name for name, file in _FILES.items() if file in before]
    contents = dict([*_verdict(focus), (_FILES["csv"], _sheet(focus, results.table))])
    if any(name.startswith(f"{_TABLES}/") for name in before):
        contents |= _spreadsheets(focus)
    contents |= _documents(focus, ["html", *formats], figures=(folder / _FIGURES).is_dir())
    _write(folder, contents, kept=[])
    for name in before - contents.keys():
        (folder / name).unlink(missing_ok=True)


def export(results: Results, format: Format | None = None) -> Exported:
    """Write one format, or all. Figures come with every format but CSV."""
    if format not in (None, *get_args(Format)):
        raise unknown("format", str(format), get_args(Format))
    focus, formats = Focus(results), [format] if format else list(_FILES)
    contents = dict(_verdict(focus))
    if "csv" in formats:
        contents |= _spreadsheets(focus)
    if format != "csv":
        contents |= _documents(focus, formats, figures=True)
    _write(results.folder.path, contents, kept=_exported_files(results.folder.path))
    text = None
    if format in ("markdown", "latex", "csv"):
        # The CSV file keeps a name's control characters, which a terminal would obey.
        lines = str(contents[_FILES[format]]).split("\n")
        text = "\n".join(visible(line.removesuffix("\r")) for line in lines)
    return Exported(text, [results.folder.path / name for name in contents])


def _exported_files(folder: Path) -> set[str]:
    """Those that are still there. The user's own files under figures/ and tables/ are not."""
    listing = folder / _LISTING
    listed = listing.read_text().split() if listing.is_file() else []
    tables = [f"{_TABLES}/{name}.csv" for name in (*_SUMMARIES, "per_class")]
    figures = [name for name in listed if re.fullmatch(rf"{_FIGURES}/[\w-]+\.(pdf|png)", name)]
    return {name for name in (*_FILES.values(), *tables, *figures) if (folder / name).is_file()}


def _write(folder: Path, contents: Mapping[str, str | bytes], kept: Iterable[str]) -> None:
    for name, content in contents.items():
        write_atomically(folder / name, content)
    if figures := sorted(name for name in {*kept, *contents} if name.startswith(_FIGURES)):
        write_atomically(folder / _LISTING, "\n".join(figures))


def _verdict(focus: Focus) -> Iterator[tuple[str, str | bytes]]:
    if focus.manifest.audit:
        yield "audit.json", audit_json.document(focus)


def _sheet(focus: Focus, frame: pd.DataFrame) -> str:
    """A line above the header would break readers, so any doubt about an audit gets a column."""
    doubtful = focus.manifest.audit and focus.results.verdict.doubt
    return _csv(frame.assign(audit=opening(focus).headline) if doubtful else frame)


def _spreadsheets(focus: Focus) -> Iterator[tuple[str, str]]:
    results = focus.results
    yield _FILES["csv"], _sheet(focus, results.table)
    summaries = {name: getattr(results, name) for name in _SUMMARIES}
    if focus.strongest is not None:
        attack = focus.attack._asdict()
        frames = {t: results.per_class(target=t, **attack) for t in focus.targets.target}
        classes = pd.concat(frames, names=["target"]).reset_index()
        summaries["per_class"] = classes.assign(**attack)[[*attack, *classes]]
    for name, frame in summaries.items():
        if len(frame):
            labelled = frame.assign(protocol=results.manifest.protocol)
            yield f"{_TABLES}/{name}.csv", _sheet(focus, labelled)


def _documents(
    focus: Focus, formats: Sequence[str], *, figures: bool
) -> Iterator[tuple[str, str | bytes]]:
    outline = sections(focus)
    if "html" in formats:
        yield _FILES["html"], page.document(focus, outline)
    if "markdown" in formats:
        yield _FILES["markdown"], markdown.document(focus, outline, _FIGURES)
    if "latex" in formats:
        tables = [table for section in outline for table in section.tables]
        yield (
            _FILES["latex"],
            latex.document(tables, opening(focus) if focus.manifest.audit else None),
        )
    if figures:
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
