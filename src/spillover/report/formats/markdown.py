"""The report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from spillover.report.cautions import warnings
from spillover.report.document import Cell, Section, Table
from spillover.report.outline import opening
from spillover.report.run import ReportedRun
from spillover.support.wording import visible

# An underscore inside a word is plain text. A leading sign or number would start a list.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?=[-+ ])|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def document(run: ReportedRun, sections: Sequence[Section], figures: str) -> str:
    """`figures` is the folder of the charts' PNG files."""
    headline, paragraphs, bullets = opening(run)
    blocks = [f"# {escape(headline)}", *map(escape, paragraphs), _bullets(bullets)]
    for section in sections:
        blocks += [f"## {section.title}", escape(section.text)]
        blocks.append(_bullets(f"{name}: {fact}" for name, fact in section.facts))
        for chart in [*section.stand_ins, *section.charts]:
            blocks += [f"![{chart.name}]({figures}/{chart.name}.png)", escape(chart.caption)]
        for table in section.tables:
            blocks += [
                f"### {escape(table.title)}",
                "\n".join(_lines(table)),
                escape(table.caption),
            ]
    for title, body in [
        ("Warnings", _bullets(warnings(run))),
        ("Notes", _bullets(run.manifest.notes)),
        ("Repeat this run", "\n".join(f"    {visible(line)}" for line in run.manifest.commands)),
    ]:
        blocks += [f"## {title}", body] if body else []
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", visible(text)).translate(_ENTITIES)


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def _lines(table: Table) -> Iterator[str]:
    def line(group: str, name: str, cells: Iterable[str]) -> str:
        stub = [group, name] if table.row_kind.group else [name]
        return f"| {' | '.join([*stub, *cells])} |"

    kind = table.row_kind
    yield line(kind.group, kind.name, [escape(column.name) for column in table.columns])
    yield line(":--", ":--", ["--:"] * len(table.columns))
    for row, cells in zip(table.rows, table.cells, strict=True):
        yield line(escape(row.group), escape(row.name), map(_cell, cells))


def _cell(cell: Cell) -> str:
    value = f"**{escape(cell.value)}**" if cell.best else escape(cell.value)
    details = f" ({escape('; '.join(cell.details))})" if cell.details else ""
    return value + cell.mark.replace("*", r"\*") + details
