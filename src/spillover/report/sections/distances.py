"""How large the perturbations are."""

from collections.abc import Iterator
from functools import partial

from spillover.report.cells import ATTACKS_BY_SURROGATE, filled, from_lines
from spillover.report.document import Cell, Heading, Section, Table
from spillover.report.figures import chart
from spillover.report.plotting.canvas import PALETTE, Chart
from spillover.report.plotting.series import histograms
from spillover.report.run import ReportedRun, where
from spillover.study.store.folder import DISTANCES
from spillover.support.wording import number
from spillover.threats.budgets import budget
from spillover.threats.catalogue import threat_of


def section(run: ReportedRun) -> Section:
    tables = filled([_distance_table(run, eps) for eps in run.budgets])
    return Section("Perturbation size", charts=[*_similarity(run)], tables=tables)


def _distance_table(run: ReportedRun, eps: float) -> Table:
    sets = where(run.results.distances, eps=eps)
    means = sets.groupby(["surrogate", "attack"], sort=False)[list(DISTANCES)].mean()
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
            }
            for row in means.itertuples()
        ],
        secondary=eps != run.eps,
    )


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
