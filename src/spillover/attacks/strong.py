"""The best combinations of the search that docs/leaderboard.md describes."""

from spillover.attacks.objectives import CrossEntropy
from spillover.attacks.parts import View
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.taps.residual import SGM, Soften
from spillover.attacks.taps.thinning import Thin
from spillover.attacks.updates import TIM, Level, Momentum
from spillover.attacks.views.noise import Damp, Jitter
from spillover.attacks.views.resizing import Affine


def _strong(views: tuple[View, ...], steps: int, relative_step: float) -> Recipe:
    taps = SGM(0.75, optional=True), Soften(), Thin()
    parts = *views, CrossEntropy(temperature=8), *taps, TIM(kernel=5), Level(), Momentum()
    return Recipe(parts, Schedule(steps, relative_step=relative_step))


_MILD = Damp(), Affine(degrees=15, flip=True), Jitter(noise=0, gain=0.4, fade=0.8)
# Only many steps average out so much noise.
_WILD = Damp(), Affine(degrees=30, flip=True), Jitter(noise=1.5, gain=0.4, fade=0.8)
_AIMED = Damp(0.8), Affine(degrees=15, flip=True), Jitter(noise=0, gain=0.4, fade=0.5)

strong_10 = _strong(_MILD, steps=10, relative_step=1)
strong_50 = _strong(_MILD, steps=50, relative_step=1)
strong_200 = _strong(_WILD, steps=200, relative_step=1 / 4)
targeted_10 = _strong(_AIMED, steps=10, relative_step=1 / 2)
targeted_50 = _strong(_AIMED, steps=50, relative_step=1 / 4)
targeted_200 = _strong(_AIMED, steps=200, relative_step=1 / 8)
