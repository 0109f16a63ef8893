"""What a reader of a run should be careful of."""

from collections.abc import Iterator

from spillover.report.run import ReportedRun, highest, where
from spillover.study.store.manifest import CLEAN, HELD_OUT
from spillover.support.errors import shareable
from spillover.support.wording import counted, listed

_FEW_IMAGES = 30
_WEAK_WHITE_BOX = 0.5


def warnings(run: ReportedRun) -> list[str]:
    return [*_about_the_run(run), *_about_the_images(run), *_about_the_attacks(run)]


def _about_the_run(run: ReportedRun) -> Iterator[str]:
    for name, cause in run.manifest.failures.items():
        yield f"{name} failed, so its results are missing: {shareable(cause)}."
    if (protocol := run.manifest.protocol) != HELD_OUT:
        yield (
            f"Models were scored on training images (protocol {protocol}), so these accuracies do "
            "not hold for new images."
        )
    if model := run.manifest.labelled_by:
        yield (
            f"The images are model-labelled: the clean predictions of {model} stand in for labels. "
            "Rates measure disagreement with that model, not with the truth."
        )
    for asked in run.manifest.models:
        if asked.choices and asked.choices < len(run.manifest.classes):
            yield (
                f"{asked.name} chose among {asked.choices} classes for each image, the true one "
                f"included, so a guess is right on {1 / asked.choices:.0%}. Its rates cannot be "
                "compared with those of a model that chooses among all classes."
            )
    for (surrogate, target), families in run.kin.items():
        yield (
            f"{target} and the surrogate {surrogate} both have a {listed(families)} encoder, so "
            "success on it overstates transfer to other kinds of model."
        )
    if missing := run.outcomes.unusable_cells:
        yield f"Left out for lack of clean or attacked predictions: {counted(missing, 'cell')}."


def _about_the_images(run: ReportedRun) -> Iterator[str]:
    table, seeds = run.results.table, run.results.seeds
    if run.outcomes.selected:
        yield (
            f"Statistics cover only the {run.images:,} of {len(run.outcomes.ids):,} images "
            "that every model gets right when clean and undefended."
        )
    if table.n.nunique() > 1 and not run.manifest.study.get("thorough"):
        yield (
            f"Cells cover between {table.n.min():,} and {table.n.max():,} images. Comparisons use "
            "only the images that both sides share."
        )
    if names := list(seeds[seeds.n_correct == 0].target.unique()):
        yield f"Success is undefined where no clean image was classified right: {listed(names)}."
    if names := list(seeds[seeds.n_correct.between(1, _FEW_IMAGES - 1)].target.unique()):
        yield f"Some rates rest on fewer than {_FEW_IMAGES} images, for {listed(names)}."
    clean = where(table, attack=CLEAN, defence=run.defence)
    guessing = (clean.n >= _FEW_IMAGES) & (clean.clean_low * len(run.manifest.classes) <= 1)
    if names := list(clean[guessing].target.unique()):
        yield f"Clean accuracy is near chance, so success means little, for {listed(names)}."
    if row := highest(table[table.abstentions > 0], "abstentions"):
        yield (
            "An abstention is neither a right answer nor an attack's success. The most in one cell "
            f"is {row.abstentions:,} of {row.n:,}, by {row.target} (defence {row.defence}, "
            f"{row.attack} images)."
        )
    for name, cells in table[table.no_answers > 0].groupby("target", sort=False):
        yield (
            f"{name} gave no answer {counted(cells.no_answers.sum(), 'time')}, and at most "
            f"{cells.no_answers.max():,} in one cell. Those images are left out of that cell's "
            "rates. The same command asks about them again."
        )


def _about_the_attacks(run: ReportedRun) -> Iterator[str]:
    distances = run.results.distances
    dead = distances[distances.dead_gradients > 0]
    by_queries = dead.attack.isin([attack.attack for attack in run.outcomes.queries])
    for sets, fault in [
        (dead[~by_queries], "Gradients were zero or not finite"),
        (dead[by_queries], "Scores never changed, or were often missing,"),
    ]:
        if row := highest(sets, "dead_gradients"):
            yield (
                f"{fault} under {listed(list(sets.attack.unique()))}, at worst for "
                f"{row.dead_gradients:,} of {row.n:,} images (on {row.surrogate}). The attack "
                "failed there, which says nothing about robustness."
            )
    if clipped := [record for record in run.manifest.sets if record.clipped]:
        names, most = [*dict.fromkeys(s.attack for s in clipped)], max(s.clipped for s in clipped)
        yield (
            f"Images left outside the budget by {listed(names)} were clipped to it, at most "
            f"{most:,} in one set. The results are those of the clipped images."
        )
    if unknown := [s.attack for s in run.manifest.sets if s.gradient_passes is None]:
        yield (
            f"The cost of {listed([*dict.fromkeys(unknown)])} is unknown: it did not call the "
            "surrogate that it was handed, or called single layers of it."
        )
    best = run.white_box.groupby("target", sort=False).success_rate.max()
    if not run.is_verdict and (names := list(best[best < _WEAK_WHITE_BOX].index)):
        yield (
            f"Even white-box, no attack reached {_WEAK_WHITE_BOX:.0%} success on {listed(names)}. "
            "The attacks or the budget may be too weak to show much."
        )
