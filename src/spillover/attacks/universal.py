"""One perturbation or patch for all images."""

import torch
from torch import Tensor

from spillover.attacks.loop import GradientAttacker, Task
from spillover.attacks.parts import State
from spillover.attacks.recipe import Recipe
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError
from spillover.support.randomness import Draws
from spillover.support.tensors import to_floats, unit_mean

_BATCH = 16


def check_universal(recipe: Recipe, name: str) -> None:
    if own_loop := recipe.search or recipe.query or recipe.whole or recipe.cascade:
        raise InputError(
            f"{name} cannot be universal, since {own_loop.name} chooses its steps for each image. "
            "Choose an attack with fixed steps, such as mi-fgsm or strong-10."
        )


def craft_pattern(
    surrogate: Surrogate, task: Task, images: Tensor, labels: Tensor, draws: Draws
) -> tuple[Tensor, int, bool]:
    """The pattern, the passes that it took for each image, and whether its gradients were dead.

    Each of the recipe's steps goes through the images, and moves the pattern once for each batch.
    Views, taps and estimators work on each image, and updates on the mean of N(g).
    """
    attacker, ball = GradientAttacker(surrogate, task), task.threat.pattern_ball
    starts = range(0, len(images), _BATCH)
    states = [
        task.start(
            to_floats(images[rows], labels.device, surrogate.dtype),
            labels[rows],
            task.threat,
            draws[rows],
        )
        for rows in (slice(start, start + _BATCH) for start in starts)
    ]
    with attacker.arithmetic():
        for state in states:
            state.threat = task.threat.placed(state.clean, state.draws)
            attacker.prepare(state)
        pattern = torch.zeros_like(states[0].threat.under_pattern(states[0].clean)[:1])
        shared = task.start(pattern, labels[:1], ball, draws[:1])
        if task.recipe.schedule.random_start:
            pattern = ball.random_change(pattern, shared.draws.fork("start"))
        for step in shared.counting_steps():
            for state in states:
                state.step = step
                state.threat = task.threat.placed(state.clean, state.draws.fork("visit", step))
                direction = attacker.updated(
                    _mean_direction(attacker, pattern, state, shared), shared
                )
                pattern = ball.confined(pattern + shared.step_size * ball.steepest(direction))
    dead = torch.cat([torch.as_tensor(state.dead) for state in states]).float().mean() > 0.5
    return pattern, states[0].passes, bool(dead)


def _mean_direction(
    attacker: GradientAttacker, pattern: Tensor, state: State, shared: State
) -> Tensor:
    threat = state.threat
    images = threat.with_pattern(pattern, state.clean)
    if isinstance(shared.momentum, Tensor):
        # A look ahead needs the pattern's momentum in each image's own pixels.
        scale, grey = 2 * shared.momentum.abs().amax().clamp_min(1), torch.full_like(images, 0.5)
        state.momentum = (threat.with_pattern(shared.momentum / scale, grey) - grey) * scale
    return unit_mean(threat.under_pattern(attacker.estimate(images, state))).mean(0, keepdim=True)
