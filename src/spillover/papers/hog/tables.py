"""Accuracy by classifier, configuration and budget, and the results of grid searches."""

from collections.abc import Iterator, Sequence

from spillover.analysis.outcomes import Condition
from spillover.papers.hog.grid import Grid, Variant, spell
from spillover.report.cells import from_lines, rate_cell
from spillover.report.document import Cell, Heading, Table
from spillover.report.run import ReportedRun
from spillover.study.store.manifest import CLEAN
from spillover.support.wording import MISSING, percent
from spillover.threats.budgets import stated

_ACCURACY = "Accuracy (%) over all images, with its 95% interval and its relative drop from clean."


def tables(grid: Grid) -> Iterator[Table]:
    several = len(grid.configurations) > 1
    for eps in grid.budgets:
        leads = several and eps == grid.budgets[0]
        best = grid.members(grid.best)
        uneven = any(len(grid.members(each)) < len(best) for each in grid.configurations)
        among = " of those with the most classifiers" if uneven else ""
        choice = (
            f"{grid.label(grid.best)} has the best mean clean accuracy{among}. " if several else ""
        )
        yield _by_model(grid, eps, "Pipelines beside the other models", choice, best, not leads)
        if grid.lines:
            yield _by_setting(grid, eps, not leads)
        if several:
            yield _by_model(grid, eps, "Every configuration", "", [*grid.variants.values()], True)
    if len(grid.budgets) > 1:
        yield _by_budget(grid)


def searches(run: ReportedRun) -> Iterator[Table]:
    rows, lines = [], []
    for model in run.manifest.models:
        best = max(model.search, key=lambda candidate: candidate["accuracy"], default=None)
        for candidate in model.search:
            settings = (f"{key}={spell(key, v)}" for key, v in candidate["settings"].items())
            spread = f"± {percent(candidate['spread'])}"
            rows.append(Heading(", ".join(settings), model.name))
            cell = Cell(percent(candidate["accuracy"]), (spread,), best=candidate is best)
            lines.append({"accuracy": cell})
    if rows:
        caption = "The mean ± the standard deviation over folds of the training images."
        caption = run.labelled(f"{caption} The best is bold.", selected=False)
        kind = Heading("candidate", "model")
        yield from_lines("Cross-validated accuracy (%)", caption, kind, rows, lines, False)


def _by_model(
    grid: Grid, eps: float, title: str, remark: str, variants: Sequence[Variant], secondary: bool
) -> Table:
    """A few variants stand under their own names, and many under their classifiers."""
    grouped = len(variants) > len(grid.classifiers)
    rows = {
        v.name: Heading(_described(grid, v, grouped), v.classifier if grouped else "")
        for v in sorted(variants, key=lambda variant: grid.classifiers.index(variant.classifier))
    }
    rows |= {} if grouped else {name: Heading(name) for name in grid.others}
    conditions = grid.conditions(eps)
    return from_lines(
        f"{title} {grid.run.at(eps)}",
        _caption(grid, f"{_ACCURACY} {remark}{grid.key} * White-box."),
        Heading("configuration", "classifier") if grouped else Heading("model"),
        list(rows.values()),
        [{c.attack: _accuracy(grid, c, name) for c in conditions} for name in rows],
        secondary,
    )


def _by_setting(grid: Grid, eps: float, secondary: bool) -> Table:
    def cell(variant: Variant) -> Cell:
        known = [(c.attack, grid.accuracy(c, variant.name)) for c in grid.conditions(eps)]
        rates = {attack: percent(accuracy.rate) for attack, accuracy in known if accuracy}
        return Cell(rates.pop(CLEAN, MISSING), tuple(map(" ".join, rates.items())))

    steps = [(axis, *step) for axis, line in grid.lines.items() for step in line.items()]
    caption = (
        "Clean accuracy (%), and below it the accuracy under noise and each attack. The other "
        f"settings are those of {grid.label(grid.baseline)}. {grid.key}"
    )
    return from_lines(
        f"One setting at a time {grid.run.at(eps)}",
        _caption(grid, caption),
        Heading("value", "setting"),
        [Heading(spell(axis, value), axis) for axis, value, _ in steps],
        [{v.classifier: cell(v) for v in grid.members(step[2])} for step in steps],
        secondary,
    )


def _by_budget(grid: Grid) -> Table:
    lines: dict[Heading, dict[str, Cell]] = {}
    for eps in grid.budgets:
        column = stated(eps, grid.run.manifest.norm)
        for condition in grid.conditions(eps)[1:]:
            for variant in grid.members(grid.baseline):
                line = lines.setdefault(Heading(variant.classifier, condition.attack), {})
                line[column] = _accuracy(grid, condition, variant.name)
    configuration = f" The configuration is {grid.label(grid.baseline)}. {grid.key}"
    return from_lines(
        "Pipelines at each budget",
        _caption(grid, _ACCURACY + configuration * bool(grid.axes)),
        Heading("classifier", "attack"),
        list(lines),
        list(lines.values()),
        secondary=True,
    )


def _described(grid: Grid, variant: Variant, grouped: bool) -> str:
    """Its configuration, after the user's own name for it or else an unstated classifier."""
    if not grid.axes:
        return variant.name
    label = grid.label(variant.configuration)
    if not variant.name.startswith(variant.classifier.partition(":")[0]):
        return f"{variant.name}, {label}"
    return label if grouped else f"{variant.classifier}, {label}"


def _accuracy(grid: Grid, condition: Condition, target: str) -> Cell:
    if (accuracy := grid.accuracy(condition, target)) is None:
        return Cell(MISSING)
    drop = f"drop {percent(1 - grid.retention(condition, target))}"
    cell = rate_cell(*accuracy[:3], f"n = {accuracy.n:,}" if condition.attack == CLEAN else drop)
    return cell._replace(white_box=(condition.surrogate, target) in grid.run.outcomes.white_box)


def _caption(grid: Grid, text: str) -> str:
    return grid.run.labelled(grid.caption(text))
