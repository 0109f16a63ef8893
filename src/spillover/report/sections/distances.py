"""How large the perturbations are."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from spillover.analysis.rates import SUCCESS
from spillover.report.cells import ATTACKS_BY_SURROGATE, filled, from_lines
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.figures import chart
from spillover.report.plotting.canvas import PALETTE, Chart
from spillover.report.plotting.series import MEAN_SUCCESS, curves, histograms
from spillover.report.run import ReportedRun, where
from spillover.report.sections.cost import attack_series, key_to
from spillover.study.store.folder import DISTANCES
from spillover.study.store.manifest import cosine_shift, is_cosine_shift
from spillover.support.wording import number
from spillover.threats.budgets import budget
from spillover.threats.catalogue import threat_of


def section(run: ReportedRun) -> Section:
    tables = filled([make(run, eps) for make in (_distance_table, _shifts) for eps in run.budgets])
    return Section(
        "Perturbation size", charts=[*_success_by_visibility(run), *_similarity(run)], tables=tables
    )


def _measures_of_visibility(run: ReportedRun) -> list[str]:
    return [name for name in run.manifest.measures if not is_cosine_shift(name)]


def _shifts(run: ReportedRun, eps: float) -> Table:
    models = [m for m in run.manifest.models if cosine_shift(m.name) in run.manifest.measures]
    images = where(run.results.image_distances, eps=eps) if models else run.results.distances[:0]
    sets = dict(list(images.groupby(["surrogate", "attack"], observed=True, sort=False)))
    return from_lines(
        f"Cosine shift of the embeddings {run.at(eps)}",
        run.labelled(
            "1 − the cosine between an image's embeddings when clean and when changed: the mean, "
            "with the least and the most below."
        ),
        ATTACKS_BY_SURROGATE,
        [Heading(attack, surrogate) for surrogate, attack in sets],
        [
            {
                f"{m.name} (gallery of {m.gallery_size:,})": _shift(rows[cosine_shift(m.name)])
                for m in models
            }
            for rows in sets.values()
        ],
        secondary=eps != run.eps,
    )


def _shift(values: pd.Series) -> Cell:
    mean, least, most = (number(x, ".3f") for x in values.agg(["mean", "min", "max"]))
    return Cell(mean, (f"{least} to {most}",) if values.notna().any() else ())


def _distance_table(run: ReportedRun, eps: float) -> Table:
    sets = where(run.results.distances, eps=eps)
    measures = _measures_of_visibility(run)
    means = sets.groupby(["surrogate", "attack"], sort=False)[[*DISTANCES, *measures]].mean()
    return from_lines(
        f"Size of the perturbations {run.at(eps)}",
        run.labelled("Means over images. L2 takes pixels from 0 to 1."),
        ATTACKS_BY_SURROGATE,
        [Heading(attack, surrogate) for surrogate, attack in means.index],
        [
            {
                threat_of("linf").label: Cell(budget(round(row.linf * 255, 1) / 255, "linf")),
                threat_of("l2").label: Cell(number(row.l2, ".3f")),
                "PSNR (dB)": Cell(number(row.psnr, ".1f")),
                "SSIM": Cell(number(row.ssim, ".3f")),
                "cosine": Cell(number(row.cosine, ".4f")),
                **{name: Cell(number(row[name], ".4g")) for name in measures},
            }
            for _, row in means.iterrows()
        ],
        secondary=eps != run.eps,
    )


def _success_by_visibility(run: ReportedRun) -> Iterator[Chart]:
    """By each further measure or, without one, by SSIM."""
    attacks, key = where(run.means, kind="attack"), ["surrogate", "attack", "eps"]
    if len(attacks) < 2:
        return
    sizes = run.results.distances.assign(ssim=1 - run.results.distances.ssim)
    measures = _measures_of_visibility(run)
    for position, measure in enumerate(measures or ["ssim"], 1):
        means = sizes.groupby(key)[measure].mean().rename("visibility")
        placed = attacks[[*key, *SUCCESS]].join(means, on=key).dropna()
        if not (series := attack_series(run, placed, "visibility")):
            continue
        name = measure if measures else "1 − SSIM"
        draw = partial(curves, panels={"": series}, ticks={}, axis_labels=(name, MEAN_SUCCESS))
        caption = f"Success against visibility, by {name}, at each budget. {key_to(series)}"
        yield chart(run, "visibility" if position == 1 else f"visibility-{position}", caption, draw)


def _similarity(run: ReportedRun) -> Iterator[Chart]:
    """At the largest budget, where the images change most."""
    eps, images = max(run.budgets), run.results.image_distances
    attacks = run.rivals(eps) if run.strongest is not None else []
    samples = {}
    for attack, colour in zip(attacks, PALETTE, strict=False):
        cosine = where(images, surrogate=attack.surrogate, attack=attack.attack, eps=eps).cosine
        if len(values := cosine.dropna().to_numpy(float)):
            samples[f"{attack.attack} (mean {values.mean():.4f})"] = colour, values
    if samples:
        draw = partial(histograms, samples=samples, axis_label="Cosine similarity")
        caption = f"Each attacked image's similarity to its original {run.at(eps)}."
        yield chart(run, "cosine", caption, draw)._replace(secondary=True)
