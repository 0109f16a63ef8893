"""What a reader of a run should be careful of."""

from collections.abc import Iterator

from spillover.report.focus import Focus, highest, where
from spillover.report.wording import counted, listed
from spillover.study.manifest import CLEAN

_FEW_IMAGES = 30
_WEAK_WHITE_BOX = 0.5


def warnings(focus: Focus) -> list[str]:
    return [*_about_the_run(focus), *_about_the_images(focus), *_about_the_attacks(focus)]


def _about_the_run(focus: Focus) -> Iterator[str]:
    for name, cause in focus.manifest.failures.items():
        yield f"The model {name} failed, so its results are missing: {cause}"
    if focus.manifest.protocol == "hog-paper":
        yield (
            "Models were scored on training images (protocol hog-paper), so these accuracies do "
            "not hold for new images."
        )
    if model := focus.manifest.labelled_by:
        yield (
            f"The images are model-labelled: the clean predictions of {model} stand in for labels. "
            "Rates measure disagreement with that model, not with the truth."
        )
    if missing := focus.outcomes.unusable_cells:
        yield f"Left out for lack of clean or attacked predictions: {counted(missing, 'cell')}."


def _about_the_images(focus: Focus) -> Iterator[str]:
    table, seeds = focus.results.table, focus.results.seeds
    if focus.outcomes.selected:
        yield (
            f"Statistics cover only the {focus.images:,} of {len(focus.outcomes.ids):,} images "
            "that every model gets right when clean and undefended."
        )
    if table.n.nunique() > 1:
        yield (
            f"Cells cover between {table.n.min():,} and {table.n.max():,} images. Comparisons use "
            "only the images that both sides share."
        )
    if names := list(seeds[seeds.n_correct == 0].target.unique()):
        yield f"Success is undefined where no clean image was classified right: {listed(names)}."
    if names := list(seeds[seeds.n_correct.between(1, _FEW_IMAGES - 1)].target.unique()):
        yield f"Some rates rest on fewer than {_FEW_IMAGES} images, for {listed(names)}."
    clean = where(table, attack=CLEAN, defence=focus.defence)
    guessing = (clean.n >= _FEW_IMAGES) & (clean.clean_low * len(focus.manifest.classes) <= 1)
    if names := list(clean[guessing].target.unique()):
        yield f"Clean accuracy is near chance, so success means little, for {listed(names)}."
    if row := highest(table[table.abstentions > 0], "abstentions"):
        yield (
            f"An abstention is never a right answer. The most in one cell is {row.abstentions:,} "
            f"of {row.n:,}, by {row.target} (defence {row.defence}, {row.attack} images)."
        )


def _about_the_attacks(focus: Focus) -> Iterator[str]:
    distances = focus.results.distances
    dead = distances[distances.dead_gradients > 0]
    if row := highest(dead, "dead_gradients"):
        yield (
            f"Gradients were zero or not finite under {listed(list(dead.attack.unique()))}, at "
            f"worst for {row.dead_gradients:,} of {row.n:,} images (on {row.surrogate}). The "
            "attack failed there, which says nothing about robustness."
        )
    best = focus.white_box.groupby("target", sort=False).success_rate.max()
    if names := list(best[best < _WEAK_WHITE_BOX].index):
        yield (
            f"Even white-box, no attack reached {_WEAK_WHITE_BOX:.0%} success on {listed(names)}. "
            "The attacks or the budget may be too weak to show much."
        )
