"""How large a long run is and how long it will take, said before the long work begins."""

import math
from collections.abc import Mapping
from time import perf_counter

import numpy as np

from spillover.study.plan.attacks import networks_in
from spillover.study.plan.sets import Plan
from spillover.study.units.workspace import Workspace
from spillover.support.errors import ModelError, blaming_the_model

# About ten minutes of ResNet-50 on two cores. Smaller images cost no less than 32 × 32 ones.
_LONG_PIXELS, _FEWEST_PIXELS = 8000 * 224 * 224, 32 * 32
_LONG_SECONDS = 300
_TIMED_IMAGES = 8
_FORWARDS_IN_A_PASS = 2


def size_and_time(
    plan: Plan, workspace: Workspace, passes_left: Mapping[str, float], paces: Mapping[str, float]
) -> str | None:
    """None for a short run. `passes_left`, by surrogate, counts a query as half of a pass.

    `paces` are rough seconds an image by model, which only tell whether it is worth timing them.
    """
    images = len(plan.setup.images)
    attacks = [(record, plan.recipe_of(record)) for record in plan.sets]
    if plan.setup.examples or any(recipe and recipe.whole for _, recipe in attacks):
        # Their passes are not a known number for each image.
        return None
    passes = [(record.surrogate, recipe.cost * images) for record, recipe in attacks if recipe]
    all_passes = sum(count for _, count in passes)
    left = min(sum(passes_left.values()) / all_passes, 1) if all_passes else 0
    predictions = [
        (cell.target, plan.setup.defences[cell.defence].cost * images)
        for record in plan.sets
        if record.kind != "clean"
        for cell in record.cells
    ]
    forwards = dict.fromkeys(plan.models, 0.0)
    for name, count in passes_left.items():
        forwards[name] += _FORWARDS_IN_A_PASS * count
    for name, count in predictions:
        forwards[name] += count * left
    pixels = sum(count * _pixels_an_image(name, plan) for name, count in forwards.items())
    is_large = pixels >= _LONG_PIXELS
    if not is_large and sum(n * paces.get(name, 0) for name, n in forwards.items()) < _LONG_SECONDS:
        return None
    seconds = sum(
        count * _seconds_an_image(name, plan, workspace, paces)
        for name, count in forwards.items()
        if count
    )
    if not is_large and seconds < _LONG_SECONDS:
        return None
    stops_early = any(recipe and recipe.cascade for _, recipe in attacks)
    through_members = sum(count * networks_in(plan.setup.study, name) for name, count in passes)
    return (
        f"This run has {len(passes):,} × {images:,} images to craft: "
        f"{through_members:,.0f} gradient passes and {sum(count for _, count in predictions):,} "
        f"predictions. What is left will take {'at most' if stops_early else 'roughly'} "
        f"{_spelled(seconds)} in one process here."
    )


def _pixels_an_image(name: str, plan: Plan) -> int:
    """Over all of an ensemble's members."""
    members = plan.setup.ensembles.get(name) or [name] * networks_in(plan.setup.study, name)
    return sum(max(math.prod(plan.models[m].record.input_size), _FEWEST_PIXELS) for m in members)


def _seconds_an_image(
    name: str, plan: Plan, workspace: Workspace, paces: Mapping[str, float]
) -> float:
    if plan.models[name].record.choices:
        # Its replies are too slow or too dear to spend on a trial.
        return paces.get(name, 0)
    images = plan.setup.images.set
    pixels = images.take(np.arange(min(_TIMED_IMAGES, len(images)))).read()
    try:
        with blaming_the_model():
            (classifier,) = workspace.classifiers((name,), plan.models[name])
            classifier.predict(pixels)
            started = perf_counter()
            classifier.predict(pixels)
    except ModelError:
        # Its own work will meet the failure, and record it.
        return 0
    return (perf_counter() - started) / len(pixels)


def _spelled(seconds: float) -> str:
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    unit, length = next((pair for pair in units if seconds >= 2 * pair[1]), units[-1])
    return f"{round(seconds / length):,} {unit}s" if seconds >= 90 else "a minute"
