"""Looking an audit's target over, and choosing every attack that suits it, at a bounded cost."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spillover.attacks.catalogue import parse_attack
from spillover.auditing.access import Access
from spillover.auditing.attackers import Attackers
from spillover.auditing.defaults import HAND_CRAFTED_ATTACK, TRANSFER_ATTACK
from spillover.auditing.effort import Effort
from spillover.auditing.gaps import attacked_by_class, foreseen_gaps
from spillover.auditing.record import AuditRecord
from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.loading import open_images
from spillover.data.scanned import ScannedImages, Size
from spillover.data.splitting import stratified_split
from spillover.models.classifier import to_images
from spillover.sources.catalogue import parse_source
from spillover.sources.inspection import Inspector
from spillover.sources.interface import Material, Source
from spillover.sources.size import choose_size, sample_of
from spillover.study.plan.images import select
from spillover.study.settings.study import Study
from spillover.support.errors import InputError
from spillover.support.naming import as_list, by_name
from spillover.support.user_code.neighbours import forget_neighbours
from spillover.threats.catalogue import threat_of

OTHER_SURROGATE, SURROGATE_SIZE = "resnet34.a1_in1k", (224, 224)

_SIZES_CHECKED, _IMAGES_TRIED, _GALLERY_TRIED = 256, 8, 32
_ALWAYS_UNTESTED = (
    "Changes that this budget does not cover, such as {}, rotations, crops and printing.",
    "Attacks on the training data.",
)
_MAY_HAVE_SEEN = (
    "Images known to be new to the target. No training images were named, so it may have seen "
    "those that were attacked, which can make it look more accurate than it is."
)


def planned(
    study: Study,
    train: Any,
    surrogates: Sequence[Any],
    queries: int | None,
    gate: AuditRecord,
    at_least: int,
    begin: Callable[[Source], Source],
) -> Study:
    """`study`, which names one target and the data, with all that the audit adds to it.

    `gate` holds what the verdict is judged by.
    """
    forget_neighbours()
    data = study.data
    ((name, spec),) = study.named_targets.items()
    parsed = parse_source(spec, trust_pickle=study.trust_pickle)
    begun = begin(parsed if train is not None else parsed.without_training_images())
    finds_originals = begun.finds_originals(has_train=train is not None)
    by_class = finds_originals and _needs_class_scores(study)
    if finds_originals and not by_class:
        begun = begun.attacked_by_image()
    source = begun.as_deployed()
    model = None if source.needs_training or source.needs_data else source.load()

    images = open_images(data, split="test", label_base=study.label_base)
    training = _training_images(data if train is None else train, study, images, train is not None)
    first, _ = select(images, _SIZES_CHECKED, ())
    classes = (training or images).classes
    own_size = model.input_size if model else source.input_size()
    size = choose_size(study.size, first.own_sizes, own_size or SURROGATE_SIZE)
    sample = sample_of(first.set, size)
    if source.needs_data:
        material = _few_images(first, training, size, study.device)
        if finds_originals and not classes.count:
            classes = Classes(len(first))
        source = source.for_data(classes, sample, material)
        model = source.load()
    inspector = Inspector(classes, sample, training is not None)
    trials = first.set.take(np.arange(min(_IMAGES_TRIED, len(first)))).resized(size)
    access = Access.to(name, source, model, inspector, to_images(trials.read()).contiguous(), study)
    if not (training or images.labelled or access.imagenet or finds_originals):
        raise InputError(
            f"{images.source} has no labels, and {name} does not give ImageNet's classes. Put the "
            "images in folders named after their classes, or name labelled ones with --train."
        )

    is_ball = threat_of(study.norm).is_ball
    other = "patches" if is_ball else "faint changes to all pixels"
    untested = [sentence.format(other) for sentence in _ALWAYS_UNTESTED]
    if training is None:
        untested.append(_MAY_HAVE_SEEN)
    if (
        training is None
        and images.labelled
        and (access.twins or study.universal or not access.imagenet)
    ):
        # A smaller gallery would flatter the target.
        begun = begun.searching(images)
        training, images = stratified_split(images)
    effort = Effort(size, access)
    (usual,) = study.named_surrogates
    own = OTHER_SURROGATE if name.partition(":")[0] == usual else usual
    tuning = effort.fine_tuning(len(training)) if training and not access.imagenet else ""
    # The target keeps its name, so an unnamed surrogate of its class takes another.
    chosen = by_name(as_list(surrogates) or {own: own + tuning}, beside={name: spec})
    queries, budgets = queries or effort.queries, len(study.budgets)
    limit = study.limit or max(effort.within_cap(effort.images, queries, budgets), at_least)
    white_box = effort.white_box(min(limit, len(images)), budgets)
    white_box = replace(white_box, fab=white_box.fab and is_ball)
    attackers = Attackers(name, access, study, next(iter(chosen)), queries, white_box)
    probes = list(attackers.probes())
    untested += attackers.untested()
    if (left := len(images) - limit) > 0:
        untested.append(f"The other {left:,} images. --limit sets how many are used.")
    attacks = study.named_attacks
    if (
        access.hand_crafted
        and threat_of(study.norm).each_pixel
        and list(attacks) == [TRANSFER_ATTACK]
    ):
        attacks[HAND_CRAFTED_ATTACK] = HAND_CRAFTED_ATTACK
    helpers = dict.fromkeys([*chosen, *(probe.model for probe in probes)])
    gaps = list(foreseen_gaps(name, access, queries, effort.queries, study.universal))
    gaps += [attacked_by_class(name)] if by_class else []
    choices = {
        "data": images,
        "train": training,
        "size": size,
        "surrogates": chosen,
        "targets": {name: spec if begun is parsed else begun},
        "attacks": attacks,
        "thorough": effort.thorough,
        "controls": ["shuffled"],
        "limit": limit,
        "probes": probes,
        "defended": [name],
        "deployed": [name],
        "allow_chance": study.allow_chance or [helper for helper in helpers if helper != name],
        # The verdict is on the budgets and attacks that were asked for.
        "drop_earlier": True,
        "audit": gate.but(
            target=name,
            untested=untested,
            remarks=list(attackers.remarks()),
            gaps=gaps,
            scores_only=not access.weights,
            available=len(images),
        ),
    }
    return Study(**{field: getattr(study, field) for field in study.model_fields_set} | choices)


def _needs_class_scores(study: Study) -> bool:
    """A universal attack is made from other images, and one that asks knows only its own labels."""
    cascades = (parse_attack(spec, study.norm).cascade for spec in study.named_attacks.values())
    return study.universal or any(each and each.asks_the_target for each in cascades)


def _few_images(
    first: ScannedImages, training: ImageSet | None, size: Size, device: str | None
) -> Material:
    """Enough for a gallery on which to try the target."""
    few = first.take(np.arange(min(_GALLERY_TRIED, len(first)))).resized(size)
    few = replace(few, set=replace(few.set, target_labels=None))
    train = ScannedImages.of(training.head(_GALLERY_TRIED).resized(size)) if training else None
    return Material(train, few.set, few, device=device)


def _training_images(given: Any, study: Study, test: ImageSet, named: bool) -> ImageSet | None:
    """Those that were named, or else the data's own training split, if it has one."""
    if not named and not (test.labelled and isinstance(given, str | os.PathLike)):
        return None
    training = open_images(given, split="train", label_base=study.label_base)
    same = training.ids == test.ids and np.array_equal(training.head(1).read(), test.head(1).read())
    return None if same and not named else training
