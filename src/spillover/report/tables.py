"""The tables that follow the transfer table."""

from typing import Any

import pandas as pd

from spillover.report.focus import Focus, condition_of, highest, where
from spillover.report.grids import accuracy_cell, rate_cell
from spillover.report.layout import Cell, Heading, Table
from spillover.report.statistics import INCONCLUSIVE
from spillover.report.wording import (
    MISSING,
    NORMS,
    budget,
    number,
    percent,
    points,
    signed_interval,
)
from spillover.study.folder import DISTANCES
from spillover.study.manifest import NO_DEFENCE, NOISE, shuffled

_ATTACKS = Heading("attack", "surrogate")
PAIRED = (
    "Differences are in points, on the same images, with 95% intervals. One is inconclusive "
    "unless p < 0.05 after Holm's correction."
)


def comparison_table(focus: Focus, eps: float) -> Table:
    attacks = where(focus.means, eps=eps, kind="attack")
    costs_differ = attacks.gradient_passes.nunique() > 1
    lines = []
    for row in attacks.itertuples():
        leader = highest(where(attacks, surrogate=row.surrogate), "success_rate").attack
        rivals = {"noise": NOISE, "shuffled": shuffled(row.attack), "best attack": leader}
        lines.append(
            {
                "transfer mean": _success(row),
                "gradient passes": Cell(
                    f"{row.gradient_passes:,}", ("Pareto front",) * (costs_differ and row.pareto)
                ),
                **{
                    f"against {name}": difference_cell(focus.compared[condition_of(row), rival])
                    for name, rival in rivals.items()
                    if (condition_of(row), rival) in focus.compared
                },
            }
        )
    return from_lines(
        f"Paired comparisons {focus.at(eps, focus.defence)}",
        focus.labelled(f"Mean success (%) on black-box targets. {PAIRED}"),
        _ATTACKS,
        [Heading(row.attack, row.surrogate) for row in attacks.itertuples()],
        lines,
        secondary=eps != focus.eps,
    )


def worst_case_table(focus: Focus, eps: float) -> Table:
    rows = list(where(focus.results.worst_case, eps=eps, defence=focus.defence).itertuples())
    return from_lines(
        f"Worst case over attacks (%) {focus.at(eps, focus.defence)}",
        focus.labelled(
            "An image is lost if any of the attacks fools the target on it. Accuracy is over all "
            "images, and intervals are 95%. * Crafted on this model."
        ),
        Heading("target"),
        [Heading(_target(row)) for row in rows],
        [
            {
                "attacks": Cell(str(row.attacks)),
                "success": _success(row)._replace(white_box=row.white_box),
                "accuracy": accuracy_cell(row)._replace(white_box=row.white_box),
            }
            for row in rows
        ],
        secondary=True,
    )


def defence_table(focus: Focus, eps: float, *, by_target: bool) -> Table:
    ranked = focus.results.defences if by_target else focus.results.defence_means
    rows = list(where(ranked, eps=eps).itertuples())
    scope = "for each target" if by_target else "over black-box targets"
    return from_lines(
        f"Defences {scope} {focus.at(eps)}",
        focus.labelled(
            "Ranked by accuracy (%) under attack over all images: an image counts only if it is "
            f"classified right under every attack. {PAIRED}"
        ),
        Heading("defence", "target" if by_target else ""),
        [Heading(row.defence, _target(row) if by_target else "") for row in rows],
        [
            {
                "rank": Cell(str(row.rank)),
                "accuracy under attack": accuracy_cell(row)._replace(best=row.rank == 1),
                "against none": Cell() if row.defence == NO_DEFENCE else difference_cell(row),
                "clean accuracy": Cell(percent(row.clean_accuracy), (f"n = {row.n:,}",)),
                "clean change": Cell("" if row.defence == NO_DEFENCE else points(-row.clean_cost)),
            }
            for row in rows
        ],
        secondary=eps != focus.eps or (by_target and len(focus.results.defence_means) > 0),
    )


def class_table(focus: Focus, damage: pd.DataFrame) -> Table:
    measures = {"precision": "precision", "recall": "recall", "f1": "F1"}
    rows = damage.to_dict("records")
    return from_lines(
        "Precision, recall and F1 (%)",
        focus.labelled("Under attack, with the clean value below."),
        Heading("class"),
        [Heading(row["class"]) for row in rows],
        [
            {"images": Cell(f"{row['n']:,}")}
            | {
                name: Cell(percent(row[key]), (f"from {percent(row[f'clean_{key}'])}",))
                for key, name in measures.items()
            }
            for row in rows
        ],
        secondary=True,
    )


def distance_table(focus: Focus, eps: float) -> Table:
    sets = where(focus.results.distances, eps=eps)
    means = sets.groupby(["surrogate", "attack"], sort=False)[list(DISTANCES)].mean()
    return from_lines(
        f"Size of the perturbations {focus.at(eps)}",
        focus.labelled("Means over images. L2 takes pixels from 0 to 1."),
        _ATTACKS,
        [Heading(attack, surrogate) for surrogate, attack in means.index],
        [
            {
                NORMS["linf"]: Cell(budget(round(row.linf * 255, 1) / 255, "linf")),
                NORMS["l2"]: Cell(number(row.l2, ".3f")),
                "PSNR (dB)": Cell(number(row.psnr, ".1f")),
                "SSIM": Cell(number(row.ssim, ".3f")),
                "cosine": Cell(number(row.cosine, ".4f")),
            }
            for row in means.itertuples()
        ],
        secondary=eps != focus.eps,
    )


def from_lines(
    title: str,
    caption: str,
    row_kind: Heading,
    rows: list[Heading],
    lines: list[dict[str, Cell]],
    secondary: bool,
) -> Table:
    """A table from each row's cells by column name. A row may lack some."""
    columns = dict.fromkeys(name for line in sorted(lines, key=len, reverse=True) for name in line)
    cells = [[line.get(name, Cell(MISSING)) for name in columns] for line in lines]
    headings = [Heading(name) for name in columns]
    return Table(title, caption, rows, headings, cells, row_kind, secondary=secondary)


def _success(row: Any) -> Cell:
    return rate_cell(row.success_rate, row.success_low, row.success_high, f"n = {row.n_correct:,}")


def difference_cell(row: Any) -> Cell:
    if pd.isna(row.difference):
        return Cell(MISSING)
    p_value = "p < 0.001" if row.p_holm < 0.001 else f"p = {row.p_holm:.3f}"
    outcome = INCONCLUSIVE if row.verdict == INCONCLUSIVE else p_value
    return Cell(points(row.difference), (signed_interval(row.low, row.high), outcome))


def _target(row: Any) -> str:
    return f"{row.target} (white-box)" if row.white_box else str(row.target)
