"""What the report says, and in which order. Every format is made from this."""

from collections.abc import Iterator

from spillover.report import (
    audit_findings,
    audit_tables,
    by_setting,
    charts,
    facts,
    findings,
    grids,
    preservation,
    reproduction,
    tables,
    variant_charts,
    variant_tables,
)
from spillover.report.focus import Focus
from spillover.report.gallery import examples
from spillover.report.layout import Finding, Section, Table
from spillover.report.variants import Grid

_MOST_CLASSES = 15
_FEW_IMAGES_A_CLASS = 10


def opening(focus: Focus) -> Finding:
    audit = focus.manifest.audit
    return audit_findings.finding(focus, audit) if audit else findings.finding(focus)


def sections(focus: Focus) -> list[Section]:
    """The sections that have something to show."""
    defences = Section(
        "Defences", charts=[*charts.defence_shifts(focus)], tables=defence_tables(focus)
    )
    candidates = [
        *audit_tables.sections(focus),
        Section("Threat model", facts=list(facts.threat_model(focus))),
        reproduction.section(focus),
        preservation.section(focus),
        _transfer(focus),
        Section(
            "Attacks and their controls",
            "Noise is random signs within the same budget. Only success beyond a control's is due "
            "to the attack.",
            charts=[*charts.attacks_and_controls(focus)],
            tables=_filled([tables.comparison_table(focus, eps) for eps in focus.budgets]),
        ),
        Section(
            "Budget and cost",
            charts=[
                *charts.success_by_budget(focus),
                *charts.success_by_cost(focus),
                *by_setting.success_by_setting(focus),
            ],
        ),
        *[defences] * (focus.manifest.audit is None),
        *_pipelines(focus),
        Section("Grid search", tables=[*variant_tables.searches(focus)]),
        *_most_fooled_target(focus),
        Section(
            "Perturbation size",
            charts=[*charts.similarity(focus)],
            tables=_filled([tables.distance_table(focus, eps) for eps in focus.budgets]),
        ),
    ]
    return [s for s in candidates if s.facts or s.charts or s.tables or s.examples]


def leading_tables(focus: Focus) -> list[Table]:
    """What a terminal or a notebook shows with the opening."""
    if focus.manifest.audit:
        return [t for s in audit_tables.sections(focus) for t in s.tables if not t.secondary]
    return [
        *transfer_tables(focus),
        *[table for table in defence_tables(focus) if not table.secondary],
        *preservation.tables(focus),
        *reproduction.tables(focus),
    ]


def transfer_tables(focus: Focus) -> list[Table]:
    defences = [focus.defence] if focus.manifest.audit else focus.defences
    return _filled(
        [grids.transfer_table(focus, eps, name) for name in defences for eps in focus.budgets]
    )


def defence_tables(focus: Focus) -> list[Table]:
    return _filled(
        [
            tables.defence_table(focus, eps, by_target=by_target)
            for by_target in (False, True)
            for eps in focus.budgets
        ]
    )


def _transfer(focus: Focus) -> Section:
    success = transfer_tables(focus)
    others = [grids.accuracy_table(focus, eps) for eps in focus.budgets if eps]
    if focus.results.seeds.seeds.max() > 1:
        others += [grids.seed_table(focus, eps) for eps in focus.budgets if eps]
    if focus.results.worst_case.attacks.max() > 1 and not focus.manifest.audit:
        others += [tables.worst_case_table(focus, eps) for eps in focus.budgets]
    leading = [table for table in success if not table.secondary]
    maps = [chart for table in leading for chart in charts.transfer_map(focus, table)]
    return Section(
        "Each attack" if focus.manifest.audit else "Transfer",
        charts=[*charts.success_by_target(focus)],
        tables=[*success, *_filled(others)],
        stand_ins=maps,
    )


def _pipelines(focus: Focus) -> Iterator[Section]:
    if focus.strongest is not None and not focus.manifest.audit and (grid := Grid(focus)).variants:
        yield Section(
            "Hand-crafted pipelines",
            charts=[*variant_charts.charts(grid)],
            tables=[*variant_tables.tables(grid)],
        )


def _most_fooled_target(focus: Focus) -> Iterator[Section]:
    if focus.strongest is None:
        return
    target, attack = focus.targets.target.iloc[0], focus.attack
    subject = f"{target} under {attack.attack} {focus.at(attack.eps, attack.defence)}"
    classes = focus.results.per_class(target=target, **attack._asdict())
    lost = classes.assign(loss=classes.clean_recall - classes.recall)
    damage = lost.sort_values(["loss", "n"], ascending=False).head(_MOST_CLASSES)
    text = f"The most often fooled target: {subject}."
    if len(damage) < len(classes):
        text += f" These are the {len(damage)} of {len(classes):,} classes that lost most recall."
    if classes.n.median() < _FEW_IMAGES_A_CLASS:
        text += " With so few images in a class, their order is mostly chance."
    confusion = focus.results.confusion(target=target, **attack._asdict())
    yield Section(
        "Damage by class",
        text,
        charts=[*charts.class_shifts(focus, damage), *charts.confusion_map(focus, confusion)],
        tables=[tables.class_table(focus, damage)],
    )
    shown = examples(focus, target)
    yield Section(
        "Gallery",
        f"The answers of {subject}. The images were not chosen for their outcome.",
        examples=shown,
        stand_ins=[*charts.gallery(focus, shown), *charts.each_attacks_images(focus)],
    )


def _filled(candidates: list[Table]) -> list[Table]:
    return [table for table in candidates if table.rows and table.columns]
