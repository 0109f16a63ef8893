"""The best combinations of the search that docs/leaderboard.md describes."""

from spillover.attacks.objectives import CrossEntropy
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.taps.residual import SGM
from spillover.attacks.updates import TIM, Momentum
from spillover.attacks.views.noise import Damp, Jitter
from spillover.attacks.views.resizing import Affine


def _strong(steps: int, copies: int = 1) -> Recipe:
    views = Damp(), Affine(copies, flip=True), Jitter(noise=0, gain=0.5, fade=0.7)
    others = CrossEntropy(temperature=4), SGM(0.35, optional=True), TIM(kernel=5), Momentum()
    return Recipe((*views, *others), Schedule(steps, relative_step=1))


strong_10 = targeted_10 = _strong(steps=10)
strong_50 = targeted_50 = _strong(steps=50)
strong_200 = targeted_200 = _strong(steps=50, copies=4)
