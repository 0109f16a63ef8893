"""What an audited target gives an attacker who has it."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from torch import Tensor, nn

from spillover.attacks.cascades import QUICK_STEPS
from spillover.attacks.crafting import craft
from spillover.auditing.soundness import Gradients, is_random, judge_gradients
from spillover.data.classes import Classes
from spillover.models.copies.recording import NoCopy
from spillover.models.hubs.architectures import imagenet_classes
from spillover.models.network import Size, frozen_copy, size_of
from spillover.models.runtime.devices import own_modes
from spillover.sources.inspection import Inspector
from spillover.sources.interface import Model, Source
from spillover.sources.matched import MatchedModel
from spillover.sources.size import failure_at_size
from spillover.study.settings.study import Study
from spillover.support.errors import ModelError, blaming_the_model
from spillover.support.randomness import draws_random_numbers, private_global_state

if TYPE_CHECKING:
    from spillover.classical.hog import HOG

_HOG_SETTINGS = ("orientations", "cell", "block", "block_norm")
_HOG_SIDES = range(24, 129)


@dataclass(frozen=True)
class Access:
    gradients: Gradients | None
    scores: bool
    imagenet: bool = False
    """Whether it tells ImageNet's classes apart, so that pretrained surrogates will do."""
    twins: tuple[str, ...] = ()
    """HOG pipelines to fit in its likeness."""
    hand_crafted: bool = False
    """Whether it may compute HOG."""
    weights: bool = True
    """False for a function, which may stand for a service whose weights nobody else has."""
    random: bool = False
    copied: bool = False
    """Whether the gradients are those of a copy."""
    why_no_gradients: str = ""
    standing: float = 1.0
    """Roughly the share of images that a quick white-box attack does not fool."""
    most_queries: int | None = None

    @classmethod
    def to(
        cls,
        name: str,
        source: Source,
        model: Model | None,
        inspector: Inspector,
        images: Tensor,
        study: Study,
    ) -> Self:
        """`model` is None if it has yet to be trained. `images` are a few to try it on."""
        classes, sample = inspector.classes, inspector.sample
        if model is None or (model.refusal and inspector.can_train):
            assert source.trainer is not None
            smooth, hog = source.trainer.has_gradients, source.trainer.hog
            twins = _twins_of(hog) if hog and not smooth else ()
            gradients: Gradients | None = "sound" if smooth else None
            return cls(gradients, smooth, False, twins, bool(hog), why_no_gradients="it is a tree")
        try:
            with blaming_the_model(), own_modes(sample.device), private_global_state():
                found = inspector.inspect(name, source, loaded=model)
                imagenet = isinstance(found, MatchedModel) and _are_imagenets(found.classes)
                twins = _twins(model, size_of(sample), guess=not imagenet)
                asked = (each.classifier(classes, sample) for each in (model, model.again()))
                access = cls(
                    gradients=None,
                    scores=model.gives_scores(classes, sample),
                    imagenet=imagenet,
                    twins=twins,
                    hand_crafted=bool(twins),
                    weights=model.holds_weights,
                    random=is_random(*asked, images=images),
                    most_queries=model.most_queries,
                )
                try:
                    network = model.differentiable(classes, sample, deployed=True)
                except NoCopy as cause:
                    return replace(access, why_no_gradients=str(cause))
                return access._with_gradients(model, network, images, study)
        except ModelError as error:
            raise failure_at_size(name, source, error, classes, sample) from error

    def _with_gradients(
        self, model: Model, network: nn.Module, images: Tensor, study: Study
    ) -> Self:
        frozen = frozen_copy(network, images[:1])
        is_a_copy = network is not model.network()
        if self.random and is_a_copy and not draws_random_numbers(lambda: frozen(images[:1])):
            return replace(self, why_no_gradients="its random draws are made outside torch")
        smoothed = bool(model.hog) or model.smooths_gradients
        if not (gradients := judge_gradients(frozen, images, may_be_smoothed=smoothed)):
            why = model.why_no_copy or "a step on the way to its answer has none"
            return replace(self, why_no_gradients=why)
        standing = _standing(frozen, images, study) if gradients == "sound" else 1.0
        return replace(
            self,
            gradients=gradients,
            twins=(),
            hand_crafted=bool(model.hog),
            copied=is_a_copy,
            standing=standing,
        )


def _standing(network: nn.Module, images: Tensor, study: Study) -> float:
    labels, attack = network(images).argmax(1), f"apgd:steps={QUICK_STEPS}"
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        moved = craft(network, images, labels, attack, eps=min(study.budgets), norm=study.norm)
    # By the rule of succession, since the images are few.
    return (int((network(moved).argmax(1) == labels).sum()) + 1) / (len(images) + 2)


def _are_imagenets(classes: Classes) -> bool:
    """A model that gives only labels has the data's classes, which may lack the last few."""
    count = imagenet_classes().count
    return bool(classes.wordnet_ids) or 0.9 * count < classes.count <= count


def _twins(model: Model, size: Size, *, guess: bool) -> tuple[str, ...]:
    """With the target's HOG settings where they can be read, else with the defaults."""
    if model.hog:
        return _twins_of(model.hog)
    could_be_hog = guess and model.may_use_hog and all(side in _HOG_SIDES for side in size)
    return ("hog-rbf-svm",) if could_be_hog else ()


def _twins_of(hog: "HOG") -> tuple[str, ...]:
    settings = ",".join(f"{setting}={getattr(hog, setting)}" for setting in _HOG_SETTINGS)
    return tuple(f"{name}:{settings}" for name in ("hog-rbf-svm", "hog-linear-svm"))
