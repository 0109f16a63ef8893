"""`spillover table`: one table of a run, as LaTeX for a paper."""

from pathlib import Path
from typing import Annotated

import typer

from spillover.cli.options import Names
from spillover.support.errors import InputError


def table(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    rows: Annotated[Names, typer.Option("--row", metavar="A", help="An attack or `noise`.")] = None,
    columns: Annotated[
        Names, typer.Option("--column", metavar="M", help="A target, `mean` or `passes`.")
    ] = None,
    surrogates: Annotated[
        Names, typer.Option("--surrogate", metavar="M", help="Only this one's rows.")
    ] = None,
    rename: Annotated[Names, typer.Option(metavar="OLD=NEW", help="Show another name.")] = None,
    eps: Annotated[str | None, typer.Option(metavar="E", help="One of the run's budgets.")] = None,
    defence: Annotated[str, typer.Option(metavar="D", help="One of its defences.")] = "none",
    label: Annotated[str | None, typer.Option(metavar="KEY", help="For \\ref.")] = None,
    caption: Annotated[str | None, typer.Option(metavar="TEXT", help="The first sentence.")] = None,
    intervals: Annotated[bool, typer.Option("--intervals", help="Show 95% intervals.")] = False,
) -> None:
    """Print the table of success rates as LaTeX, with the rows and columns that you choose."""
    choices = {name: value for name, value in locals().items() if name not in ("folder", "rename")}
    from spillover.analysis.results import Results

    results = Results.open(folder)
    cells = results.outcomes.cells
    known = {*cells.attack, *cells.surrogate, *cells.target, "mean", "passes"}
    print(results.latex(rename=dict(_split(pair, known) for pair in rename or ()), **choices))


def _split(pair: str, known: set[str]) -> tuple[str, str]:
    """Both names may hold an equals sign."""
    if not (olds := [name for name in known if name and pair.startswith(f"{name}=")]):
        raise InputError(f"--rename takes OLD=NEW, with a name that the run has, not {pair!r}.")
    old = max(olds, key=len)
    return old, pair.removeprefix(f"{old}=")
