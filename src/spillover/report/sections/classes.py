"""The damage to each class, on the most often fooled target."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from spillover.report.cells import from_lines
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.figures import chart
from spillover.report.plotting.canvas import Chart, heat_map, shifts
from spillover.report.run import ReportedRun
from spillover.support.wording import percent

_MOST_CLASSES_CONFUSED = 20
_MOST_CLASSES = 15
_FEW_IMAGES_A_CLASS = 10


def section(run: ReportedRun) -> Section | None:
    if run.strongest is None:
        return None
    (target, subject), attack = run.most_fooled, run.attack._asdict()
    classes = run.results.per_class(target=target, **attack)
    lost = classes.assign(loss=classes.clean_recall - classes.recall)
    damage = lost.sort_values(["loss", "n"], ascending=False).head(_MOST_CLASSES)
    text = f"The most often fooled target: {subject}."
    if len(damage) < len(classes):
        text += f" These are the {len(damage)} of {len(classes):,} classes that lost most recall."
    if classes.n.median() < _FEW_IMAGES_A_CLASS:
        text += " With so few images in a class, their order is mostly chance."
    confusion = run.results.confusion(target=target, **attack)
    charts = [*_class_shifts(run, damage), *_confusion_map(run, confusion)]
    return Section("Damage by class", text, charts=charts, tables=[_class_table(run, damage)])


def _class_table(run: ReportedRun, damage: pd.DataFrame) -> Table:
    measures = {"precision": "precision", "recall": "recall", "f1": "F1"}
    rows = damage.to_dict("records")
    return from_lines(
        "Precision, recall and F1 (%)",
        run.labelled("Under attack, with the clean value below."),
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


def _class_shifts(run: ReportedRun, damage: pd.DataFrame) -> Iterator[Chart]:
    draw = partial(
        shifts,
        labels=[f"{name} (n = {n:,})" for name, n in zip(damage["class"], damage.n, strict=True)],
        clean=damage.clean_recall.to_numpy(),
        attacked=damage.recall.to_numpy(),
        axis_label="Recall (%)",
    )
    yield chart(run, "classes", "Each class's recall, the worst hit first.", draw)


def _confusion_map(run: ReportedRun, counts: pd.DataFrame) -> Iterator[Chart]:
    if max(counts.shape) <= _MOST_CLASSES_CONFUSED + 2:  # Abstentions and other classes add two.
        draw = partial(
            heat_map,
            heat=counts.div(counts.sum(axis=1), axis=0).to_numpy(),
            texts=[[f"{count or ''}" for count in line] for line in counts.to_numpy()],
            rows=list(counts.index),
            columns=list(counts.columns),
            axis_labels=("Prediction under attack", "True class"),
        )
        yield chart(run, "confusion", "Where the images went: counts over all seeds.", draw)
