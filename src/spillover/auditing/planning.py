"""Looking an audit's target over, and choosing every attack that suits it, at a bounded cost."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spillover.auditing.access import Access
from spillover.auditing.gaps import foreseen_gaps
from spillover.auditing.record import AuditRecord
from spillover.data.imageset import ImageSet
from spillover.data.loading import open_images
from spillover.data.splitting import stratified_split
from spillover.defences.catalogue import is_opaque
from spillover.models.classifier import to_images
from spillover.models.network import Size
from spillover.sources.catalogue import parse_source
from spillover.sources.inspection import Inspector
from spillover.sources.size import choose_size, sample_of
from spillover.study.plan.images import select
from spillover.study.settings.study import SingleAttack, Study
from spillover.study.store.manifest import NO_DEFENCE
from spillover.support.errors import InputError
from spillover.support.naming import as_list, by_name
from spillover.support.user_code.neighbours import forget_neighbours
from spillover.threats.catalogue import threat_of

OTHER_SURROGATE, SURROGATE_SIZE = "resnet34.a1_in1k", (224, 224)
WHITE_BOX_ATTACK = "apgd:steps=20"
AWARE_ATTACK = "mi-fgsm+through:relative_step=0.25,draws=2"

_SMALLEST_SURROGATE_SIDE = 64
_SIZES_CHECKED, _IMAGES_TRIED = 256, 8
_ALWAYS_UNTESTED = (
    "Changes that a budget on each pixel does not cover: patches, rotations, crops and printing.",
    "Attacks on the training data, and query attacks that need only labels.",
)
_MAY_HAVE_SEEN = (
    "Images known to be new to the target. No training images were named, so it may have seen "
    "those that were attacked, which can make it look more accurate than it is."
)


@dataclass(frozen=True)
class Effort:
    """How much to do, so that a target of ResNet-18's cost takes ten minutes on two cores."""

    size: Size

    @property
    def _pixels(self) -> int:
        return max(self.size[0] * self.size[1], 48 * 48)

    @property
    def queries(self) -> int:
        return 100 if self._pixels > 128 * 128 else 250 if self._pixels > 48 * 48 else 500

    @property
    def images(self) -> int:
        forward_passes = 400 + 2 * self.queries
        return max(round(1.5e9 / forward_passes / self._pixels), 32)

    def fine_tuning(self, training_images: int) -> str:
        enlarged = max(self.size) < _SMALLEST_SURROGATE_SIDE
        pixels = _SMALLEST_SURROGATE_SIDE**2 if enlarged else self._pixels
        epochs = min(7e7 / pixels / training_images, 10)
        size = f",size={_SMALLEST_SURROGATE_SIDE}" if enlarged else ""
        return f":epochs={epochs:.2g}{size}"


def planned(
    study: Study,
    train: Any,
    surrogates: Sequence[Any],
    queries: int | None,
    fail_above: float | None,
    at_least: int,
) -> Study:
    """`study`, which names one target and the data, with all that the audit adds to it."""
    forget_neighbours()
    data = study.data
    ((name, spec),) = study.named_targets.items()
    source = parse_source(spec, trust_pickle=study.trust_pickle).as_deployed()
    model = None if source.needs_training else source.load()

    images = open_images(data, split="test", label_base=study.label_base)
    training = _training_images(data if train is None else train, study, images, train is not None)
    first, _ = select(images, _SIZES_CHECKED, ())
    classes = (training or images).classes
    own_size = model.input_size if model else source.input_size()
    size = choose_size(study.size, first.own_sizes, own_size or SURROGATE_SIZE)
    sample = sample_of(first.set, size)
    inspector = Inspector(classes, sample, training is not None)
    trials = first.set.take(np.arange(min(_IMAGES_TRIED, len(first)))).resized(size)
    access = Access.to(name, source, model, inspector, to_images(trials.read()).contiguous())
    if not (training or images.labelled or access.imagenet):
        raise InputError(
            f"{images.source} has no labels, and {name} does not give ImageNet's classes. Put the "
            "images in folders named after their classes, or name labelled ones with --train."
        )

    untested = list(_ALWAYS_UNTESTED)
    if training is None:
        untested.append(_MAY_HAVE_SEEN)
    if training is None and images.labelled and (access.twins or not access.imagenet):
        training, images = stratified_split(images)
    effort = Effort(size)
    (usual,) = study.named_surrogates
    own = OTHER_SURROGATE if name.partition(":")[0] == usual else usual
    tuning = effort.fine_tuning(len(training)) if training and not access.imagenet else ""
    # The target keeps its name, so an unnamed surrogate of its class takes another.
    chosen = by_name(as_list(surrogates) or {own: own + tuning}, beside={name: spec})
    queries = (
        (queries or effort.queries) if access.scores and threat_of(study.norm).each_pixel else 0
    )
    probes = _probes(name, access, study, next(iter(chosen)), queries)
    if not access.gradients:
        untested.append("White-box attacks, since the target gives no gradients.")
    if not queries:
        untested.append("Query attacks, which need the target's scores and an L∞ budget.")
    for defence in filter(is_opaque, study.all_defences):
        untested.append(
            f"An attacker who knows of {defence}, since no attack here goes through it."
        )
    if (left := len(images) - (limit := study.limit or max(effort.images, at_least))) > 0:
        untested.append(f"The other {left:,} images. --limit sets how many are used.")
    helpers = dict.fromkeys([*chosen, *(probe.model for probe in probes)])
    choices = {
        "data": images,
        "train": training,
        "size": size,
        "surrogates": chosen,
        "targets": {name: spec},
        "controls": ["shuffled"],
        "limit": limit,
        "probes": probes,
        "defended": [name],
        "deployed": [name],
        "allow_chance": study.allow_chance or [helper for helper in helpers if helper != name],
        # The verdict is on the budgets and attacks that were asked for.
        "drop_earlier": True,
        "audit": AuditRecord(
            target=name,
            untested=untested,
            fail_above=fail_above,
            gaps=list(foreseen_gaps(name, access, queries, effort.queries)),
            scores_only=not access.weights,
            available=len(images),
        ),
    }
    return Study(**{field: getattr(study, field) for field in study.model_fields_set} | choices)


def _probes(
    target: str, access: Access, study: Study, surrogate: str, queries: int
) -> list[SingleAttack]:
    """The attackers who know more than the classes."""
    probes = [SingleAttack(model=twin, attack=WHITE_BOX_ATTACK) for twin in access.twins]
    if access.gradients:
        probes.append(SingleAttack(model=target, attack=WHITE_BOX_ATTACK))
    if any(name != NO_DEFENCE and not is_opaque(name) for name in study.all_defences):
        informed = target if access.gradients else [*access.twins, surrogate][0]
        middle = sorted(study.budgets)[len(study.budgets) // 2]
        probes.append(SingleAttack(model=informed, attack=AWARE_ATTACK, eps=[middle]))
    # Last, so that the gradient attacks share one prepared copy of the target.
    if queries:
        probes.append(SingleAttack(model=target, attack=f"square:queries={queries}"))
    return probes


def _training_images(given: Any, study: Study, test: ImageSet, named: bool) -> ImageSet | None:
    """Those that were named, or else the data's own training split, if it has one."""
    if not named and not (test.labelled and isinstance(given, str | os.PathLike)):
        return None
    training = open_images(given, split="train", label_base=study.label_base)
    same = training.ids == test.ids and np.array_equal(training.head(1).read(), test.head(1).read())
    return None if same and not named else training
