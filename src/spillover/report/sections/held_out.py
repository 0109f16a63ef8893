"""Each surrogate under the ensemble of all the others."""

from spillover.report.cells import KIN, filled, mark_best, success_cell
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.run import ReportedRun, where
from spillover.study.store.manifest import NOISE, all_but
from spillover.support.wording import MISSING


def section(run: ReportedRun) -> Section:
    return Section("Held-out models", tables=tables(run))


def tables(run: ReportedRun) -> list[Table]:
    return filled([_table(run, eps) for eps in run.budgets])


def _table(run: ReportedRun, eps: float) -> Table:
    rows = where(run.results.seeds, eps=eps, defence=run.defence)
    held = rows[rows.surrogate == rows.target.map(all_but)]
    found = {(row.attack, row.target): row for row in held.itertuples()}
    attacks, targets = list(held.attack.unique()), list(held.target.unique())
    found |= {(NOISE, row.target): row for row in where(rows, attack=NOISE).itertuples()}

    def cell(attack: str, target: str) -> Cell:
        row = found.get((attack, target))
        if not row:
            return Cell(MISSING)
        kin = (row.surrogate, target) in run.kin
        return success_cell(row)._replace(heat=row.success_rate, kin=kin)

    noise, *lines = [[cell(attack, target) for target in targets] for attack in (NOISE, *attacks)]
    mark_best(lines)
    caption = f"{run.success} on the ensemble of the others, with its 95% interval."
    if any(cell.kin for line in lines for cell in line):
        caption += f" {KIN}"
    return Table(
        title=f"Success on the held-out model (%) {run.at(eps, run.defence)}",
        caption=run.labelled(caption),
        rows=[Heading(attack) for attack in (NOISE, *attacks)],
        columns=[Heading(target) for target in targets],
        cells=[noise, *lines],
        row_kind=Heading("attack"),
        secondary=eps != run.eps,
    )
