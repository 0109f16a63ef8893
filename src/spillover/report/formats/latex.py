r"""The tables as LaTeX that needs only booktabs, and compiles with any engine and font encoding."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from spillover.report.document import Cell, Finding, Table, fitting
from spillover.support.errors import InputError
from spillover.support.wording import visible

_PREAMBLE = r"""% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to fit the line.
% To hide the small print under each value, define this first: \newcommand{\spilloverdetail}[1]{}
\providecommand{\spilloverdetail}[1]{\\[-2pt]{\tiny #1}}
\providecommand{\spilloverstack}[2][r]{\begin{tabular}[t]{@{}#1@{}}#2\end{tabular}}
\providecommand{\spilloverfit}[1]{\makebox[\linewidth]{\sbox0{#1}%
  \ifdim\wd0>\linewidth \ifdefined\resizebox \sbox0{\resizebox{\linewidth}{!}{#1}}\fi\fi \usebox0}}
"""
# About the full width of a two-column paper, and the height of the article class's page.
_PAGE_CHARACTERS, _PAGE_LINES = 140, 48
# A wider table spans both columns.
_COLUMN_CHARACTERS = 64
_NAME_CHARACTERS, _GROUP_CHARACTERS, _HEADING_CHARACTERS = 20, 14, 12
# LaTeX stops with an error if many more are waiting for a place.
_MOST_FLOATS = 16

_SYMBOLS = (
    {char: f"\\{char}" for char in "&%$#_{}"}
    # Brackets and stars would be read as arguments of the line break before them.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", '"': r"\texttt{\char34}", "`": r"\`{}"}
    | {"–": "--", "—": "---", "−": "$-$", "\u2018": "{`}", "\u2019": "'", "“": "``", "”": "''"}
    | {"ε": r"$\varepsilon$", "∞": r"$_\infty$", "±": r"$\pm$", "×": r"$\times$"}
    | {"†": r"$\dagger$"}
    | {"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}"}
    | {"ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}", "\u0131": r"\i{}"}
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)


def label_of(run: str, title: str) -> str:
    return f"tab:{_key(run)}-{_key(title)}"


def files(tables: Sequence[Table], run: str) -> dict[str, str]:
    """Each table by itself, under a file name that holds only plain letters and digits."""
    return {key: alone(table, label_of(run, key)) for key, table in _keyed(tables).items()}


def alone(table: Table, label: str, *, may_split: bool = True) -> str:
    if not re.fullmatch(r"[A-Za-z0-9:._-]+", label):
        raise InputError(
            f"A label has only plain letters, digits and :._- in it, unlike {label!r}."
        )
    return _PREAMBLE + "\n" + "\n".join(_floats(table, label, may_split=may_split))


def _key(text: str) -> str:
    words = re.findall(r"[a-z0-9]+", text.lower().replace("ε", "eps").replace(" at ", " "))
    return "-".join(words)[:80] or "table"


def _keyed(tables: Sequence[Table]) -> dict[str, Table]:
    keyed: dict[str, Table] = {}
    for position, table in enumerate(tables, 1):
        key = _key(table.title)
        keyed[f"{key[:70]}-table-{position}" if key in keyed else key] = table
    return keyed


def document(tables: Sequence[Table], opening: Finding | None = None, run: str = "run") -> str:
    keyed = _keyed(tables).items()
    floats = [text for key, table in keyed for text in _floats(table, label_of(run, key))]
    batches = ["\n".join(floats[batch]) for batch in fitting([1] * len(floats), _MOST_FLOATS)]
    words = "\n".join(_prose(opening)) if opening else ""
    first_line = f"% {escape(opening.headline)}\n" if opening else ""
    return first_line + _PREAMBLE + "\n" + words + "\n\\clearpage\n\n".join(batches)


def escape(text: str) -> str:
    # The braces stop two hyphens from becoming a dash.
    runs = unicodedata.normalize("NFC", visible(text)).split("--")
    return "-{}-{}".join("".join(map(_character, run)) for run in runs)


def _character(char: str) -> str:
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if not (letter.isascii() and letter.isalpha() and set(marks) <= _ACCENTS.keys()):
        return f"{{[U+{ord(char):04X}]}}"
    for mark in marks:
        letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
    return letter


def _prose(finding: Finding) -> Iterator[str]:
    yield rf"\paragraph{{{escape(finding.headline)}.}}"
    yield from (f"{escape(paragraph)}\n" for paragraph in finding.paragraphs)
    if finding.bullets:
        items = [rf"\item {escape(bullet)}" for bullet in finding.bullets]
        yield from [r"\begin{itemize}", *items, r"\end{itemize}", ""]


def _widths(table: Table) -> tuple[int, list[int]]:
    """In characters: of the rows' headings, and of each column."""
    groups, names = [row.group for row in table.rows], [row.name for row in table.rows]
    return _widest(groups, _GROUP_CHARACTERS) + _widest(names, _NAME_CHARACTERS), [
        max(_widest([column.name], _HEADING_CHARACTERS), _widest(table.column_texts(at)))
        for at, column in enumerate(table.columns)
    ]


def _fits_across(table: Table) -> bool:
    stub, widths = _widths(table)
    return stub + sum(widths) <= _PAGE_CHARACTERS


def _floats(table: Table, label: str, *, may_split: bool = True) -> Iterator[str]:
    """The table, on its side or in as many parts as it takes for each to fit a page."""
    if not _fits_across(table) and _fits_across(turned := table.upright(0)):
        table = table if turned.column_groups() else turned
    stub, widths = _widths(table)
    room = _PAGE_CHARACTERS - stub if may_split else sum(widths)
    heights = [
        max(len(_lines(row.name, _NAME_CHARACTERS)), *[1 + len(cell.details) for cell in cells])
        for row, cells in zip(table.rows, table.cells, strict=True)
    ]
    parts = [
        table.part(rows, columns)
        for rows in fitting(heights, _PAGE_LINES)
        for columns in fitting(widths, room)
    ]
    for position, part in enumerate(parts, 1):
        numbering = f" (part {position} of {len(parts)})" if len(parts) > 1 else ""
        caption = escape(f"{table.title}{numbering}. {table.caption}")
        own = label if position == 1 else f"{label}-part-{position}"
        yield "\n".join(_float(part, caption, own, wide=stub + sum(widths) > _COLUMN_CHARACTERS))


def _float(table: Table, caption: str, label: str, *, wide: bool) -> Iterator[str]:
    def line(group: str, name: str, cells: Sequence[str]) -> str:
        labels = [group, name] if grouped else [name]
        return " & ".join([*labels, *cells]) + r" \\"

    grouped = bool(table.row_kind.group)
    headings = [_name(column.name, _HEADING_CHARACTERS, "r") for column in table.columns]
    yield f"% Columns: {', '.join(escape(column.name) for column in table.columns)}"
    yield r"\begin{table*}[!tbp]" if wide else r"\begin{table}[!htbp]"
    yield rf"\caption{{{caption}}}\label{{{label}}}\smallskip"
    yield r"\footnotesize\setlength{\tabcolsep}{4pt}"
    yield rf"\spilloverfit{{\begin{{tabular}}{{{'l' * (1 + grouped)}{'r' * len(headings)}}}"
    yield r"\toprule"
    yield line(table.row_kind.group, table.row_kind.name, headings)
    for group, rows in table.row_groups():
        yield r"\midrule"
        for position, (name, cells) in enumerate(rows):
            shown = "" if position else _name(group, _GROUP_CHARACTERS, "l")
            yield line(shown, _name(name, _NAME_CHARACTERS, "l"), [_cell(cell) for cell in cells])
    yield from [r"\bottomrule", r"\end{tabular}}", r"\end{table*}" if wide else r"\end{table}", ""]


def _cell(cell: Cell) -> str:
    value = rf"\textbf{{{escape(cell.value)}}}" if cell.best else escape(cell.value)
    if cell.white_box:
        value += "$^*$"
    elif cell.kin:
        value += r"$^\dagger$"
    details = "".join(rf"\spilloverdetail{{{escape(detail)}}}" for detail in cell.details)
    return rf"\spilloverstack{{{value}{details}}}" if details else value


def _name(text: str, width: int, alignment: str) -> str:
    lines = [escape(line) for line in _lines(text, width)]
    stacked = r"\\".join(lines)
    return rf"\spilloverstack[{alignment}]{{{stacked}}}" if len(lines) > 1 else stacked


def _lines(text: str, width: int) -> list[str]:
    """Broken at spaces alone, so that a name stays whole."""
    return textwrap.wrap(visible(text), width, break_long_words=False, break_on_hyphens=False) or [
        ""
    ]


def _widest(texts: Sequence[str], wrap_at: int = _PAGE_CHARACTERS) -> int:
    """A column's width in characters, with its padding."""
    return 2 + max(len(line) for text in set(texts) for line in _lines(text, wrap_at))
