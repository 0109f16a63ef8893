"""Choosing what runs a task, and running a cascade's stages on the one loop."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from spillover.attacks.catalogue import parse_attack
from spillover.attacks.loop import (
    Attacker,
    Crafted,
    GradientAttacker,
    QueryAttacker,
    Task,
    WholeAttacker,
)
from spillover.attacks.objectives import margin
from spillover.attacks.parts import Cascade
from spillover.attacks.recipe import Recipe
from spillover.models.classifier import Classifier, has_answer
from spillover.models.surrogate import Surrogate
from spillover.support.randomness import Draws
from spillover.support.tensors import to_floats

Judge = Callable[[Tensor, Tensor], Tensor]
"""From images and their labels to margins, which are negative where a model is fooled."""


def attacker_for(
    task: Task,
    surrogate: Callable[[], Surrogate],
    scorer: Callable[[], Classifier],
    dtype: torch.dtype = torch.float32,
    judge: Judge | None = None,
) -> "Attacker | CascadeAttacker":
    """Only what the task needs is loaded. `scorer` is the surrogate as it really answers."""
    if task.recipe.query:
        return QueryAttacker(scorer(), task, dtype)
    if task.recipe.whole:
        return WholeAttacker(surrogate(), task)
    if not (cascade := task.recipe.cascade):
        return GradientAttacker(surrogate(), task)

    def for_stage(stage: Recipe | str) -> Attacker:
        recipe = parse_attack(stage) if isinstance(stage, str) else stage
        found = attacker_for(replace(task, recipe=recipe), surrogate, scorer, dtype)
        assert isinstance(found, Attacker)
        return found

    stages = cascade.stages(task.recipe.without(cascade), surrogate().class_count, task.targeted)
    judge = judge or judge_by(scorer(), task.targeted)
    return CascadeAttacker(cascade, [(stage, for_stage(stage)) for stage in stages], judge)


def judge_by(model: Classifier, targeted: bool) -> Judge:
    def margins(images: Tensor, labels: Tensor) -> Tensor:
        logits = model.logits(to_floats(images, model.device, torch.float32)).cpu()
        if not (answered := has_answer(logits)).any():
            return torch.full((len(images),), torch.inf)
        return margin(logits, labels.cpu(), targeted).where(answered, torch.inf)

    return margins


class CascadeAttacker:
    """Judges each stage's finished images, so that no rounding to 8 bits can undo a success."""

    def __init__(self, cascade: Cascade, stages: list[tuple[Any, Attacker]], judge: Judge) -> None:
        self._cascade, self._stages, self._judge = cascade, stages, judge
        self.acceleration = stages[0][1].acceleration

    def craft(self, images: Tensor, labels: Tensor, draws: Draws) -> Iterator[Crafted]:
        count, passes = len(images), 0
        best, lowest = images.clone(), torch.full((count,), torch.inf)
        dead, asked = torch.ones(count, dtype=torch.bool), torch.zeros(count, dtype=torch.int64)
        clipped = torch.zeros_like(dead)
        clean, tried = cache(partial(self._judge, images, labels)), list[tuple[Any, Tensor]]()
        for number, (spec, stage) in enumerate(self._stages):
            worth = self._cascade.worth_trying(spec, clean, tried)
            if not len(rows := ((lowest >= 0) & worth).nonzero()[:, 0]):
                break
            there = rows.to(labels.device)
            own = draws[there]
            chunks = list(stage.craft(images[rows], labels[there], own.fork(number), own))
            found = torch.cat([chunk.images for chunk in chunks])
            verdicts = [self._judge(found, labels[there]) for _ in range(self._cascade.verdicts)]
            margins = torch.stack(verdicts).amax(0).float()
            tried.append((spec, torch.full_like(lowest, torch.inf).index_put_((rows,), margins)))
            closer = (margins < lowest[rows]) | (number == 0)
            best[rows[closer]], lowest[rows[closer]] = found[closer], margins[closer]
            if chunks[0].passes:
                dead[rows] &= torch.cat([chunk.dead_gradients for chunk in chunks])
            passes += chunks[0].passes or 0
            clipped[rows] |= torch.cat([chunk.clipped for chunk in chunks])
            asked[rows] += self._cascade.asks_the_target
        unanswered = lowest == torch.inf
        yield Crafted(best, (dead & (lowest >= 0)) | unanswered, unanswered, passes, asked, clipped)
