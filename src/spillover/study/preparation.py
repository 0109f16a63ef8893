"""Everything that can be checked before long work begins."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from spillover.attacks.feature_transformation import FeatureTransformation
from spillover.attacks.recipe import Recipe
from spillover.budgets import eps_in_8_bits, is_rounded_down, spell_eps
from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.loading import Split, open_images
from spillover.defences.base import Defence
from spillover.defences.catalogue import parse_defence
from spillover.errors import InputError, ModelError, blaming_the_model
from spillover.models.devices import choose_device
from spillover.models.network import Size, frozen_copy, size_of
from spillover.progress import Progress
from spillover.specs import split_members
from spillover.study.crafts import Craft, list_crafts
from spillover.study.images import Images, sample_of, select, size_past_limit, with_target_labels
from spillover.study.inspection import Inspector, size_for
from spillover.study.models import StudyModel, Untrained
from spillover.study.settings import Study
from spillover.study.size_advice import size_advice
from spillover.study.sources import (
    NamedPipeline,
    Source,
    as_deployed,
    as_network,
    load,
    parse_source,
    trained_on,
)

_POOL_SIZE = 64


@dataclass
class Setup:
    """A study with its names resolved and its images chosen."""

    study: Study
    crafts: list[Craft]
    defences: dict[str, Defence]
    sources: dict[str, Source]
    """The study's single models, its ensembles' members, and the networks that defences need."""
    ensembles: dict[str, list[str]]
    classes: Classes
    data: ImageSet
    images: Images
    train: Images | None
    left_out: Collection[str]
    """The hashes of the images that must not be scored."""
    overlap: int
    sample: Tensor
    notes: list[str] = field(default_factory=list)

    @property
    def size(self) -> Size:
        return size_of(self.sample)

    def inspect(self, name: str, source: Source) -> StudyModel | Untrained:
        roles = [name, *(joined for joined, members in self.ensembles.items() if name in members)]
        attacks = [craft.recipe for craft in self.crafts if craft.surrogate in roles]
        if name in self.study.named_surrogates:
            attacks += [Recipe((FeatureTransformation(site=s, m=2),)) for s in self.study.sweeps]
        can_train = self.train is not None and any(role in self.study.models for role in roles)
        inspector = Inspector(self.classes, self.sample, can_train, len(self.train or ()))
        return inspector.inspect(name, source, attacks)

    def inspect_all(self, failures: dict[str, str]) -> dict[str, StudyModel | Untrained]:
        """A target that raises is recorded and left out; any other fault stops the study."""
        models = {}
        for name, source in self.sources.items():
            try:
                models[name] = self.inspect(name, source)
            except ModelError as error:
                advice = size_advice(source, self.classes, self.sample)
                if name in self.study.named_surrogates or name not in self.study.named_targets:
                    raise InputError(
                        f"{name} fails on a {self.size[0]}×{self.size[1]} image ({error}).{advice}"
                    ) from error
                failures[name] = f"{error}.{advice}".rstrip(".")
        return models

    def pool(self, frozen_ids: list[str]) -> Images:
        """The partner images: the same ones whatever the limit, and as frozen by an earlier run."""
        rows = {image_id: row for row, image_id in enumerate(self.data.ids)}
        if kept := [rows[image_id] for image_id in frozen_ids if image_id in rows]:
            return Images.of(self.data.take(np.array(kept))).resized(self.size)
        return select(self.data, _POOL_SIZE, self.left_out)[0].resized(self.size)


def set_up(study: Study, progress: Progress) -> Setup:
    choose_device(study.device)
    crafts = list_crafts(study)
    defences = {name: parse_defence(name) for name in study.all_defences}
    split = {name: split_members(spec) for name, spec in study.models.items()}
    ensembles = {name: members for name, members in split.items() if len(members) > 1}
    specs: dict[str, Any] = {}
    for name in study.models:
        specs |= {one: study.models.get(one, one) for one in ensembles.get(name, [name])}
    specs |= {name: name for defence in defences.values() for name in defence.models}
    sources = {
        name: parse_source(spec, trust_pickle=study.trust_pickle) for name, spec in specs.items()
    }
    if study.audit:
        audited = ensembles.get(study.audit.target, [study.audit.target])
        sources |= {name: as_deployed(sources[name]) for name in audited}
    first = next(iter(sources.values()))

    scored: Split = "train" if study.protocol == "hog-paper" else "test"
    data, train = open_images(study.data, split=scored, label_base=study.label_base), None
    if too_large := size_past_limit(data):
        size_for(first, study.size, too_large)
    if study.train is not None:
        training_set = open_images(study.train, split="train", label_base=study.label_base)
        data = data.with_classes(training_set.classes) if data.labelled else data
        progress.say(f"Checking {len(training_set):,} training images...")
        train = Images.of(training_set)
    if study.one_per_class and not data.labelled:
        raise InputError(f"{data.source} has no labels, so --one-per-class cannot choose from it.")
    if data.labelled:
        data = with_target_labels(data) if study.targeted else replace(data, target_labels=None)

    fitted_on = trained_on(sources.values()).union(train.digests if train else ())
    left_out = set() if study.protocol == "hog-paper" else fitted_on
    images, overlap = select(data, study.limit, left_out, one_per_class=study.one_per_class)
    notes = _notes_on_budgets(study)
    if study.protocol == "hog-paper":
        notes += _notes_on_unseen(images, fitted_on)
    if "shuffled" in study.controls and len(images) < 2:
        raise InputError(
            "The shuffled control moves perturbations between images. Give two or more."
        )

    size = size_for(first, study.size, images.own_sizes)
    images, train = images.resized(size), train and train.resized(size)
    sample = sample_of(images.set, size)
    classes = data.classes if data.labelled else _classes_to_label_with(first, train, sample)
    return Setup(
        study,
        crafts,
        defences,
        sources,
        ensembles,
        classes,
        data,
        images,
        train,
        left_out,
        overlap,
        sample,
        notes,
    )


def _classes_to_label_with(surrogate: Source, train: Images | None, sample: Tensor) -> Classes:
    if train:
        return train.set.classes
    network = None if isinstance(surrogate, NamedPipeline) else as_network(load(surrogate))
    if network is None:
        raise InputError("Images without labels need a network as the first surrogate, or --train.")
    with blaming_the_model():
        classes = frozen_copy(network, sample).classes
    assert classes is not None
    return classes


def _notes_on_unseen(images: Images, fitted_on: set[str]) -> list[str]:
    """Every table of the `hog-paper` protocol will say that it scored training images."""
    unseen = sum(digest not in fitted_on for digest in images.digests)
    if unseen == len(images):
        raise InputError(
            f"The protocol hog-paper scores training images, and {images.set.source} has none. "
            "Give the same images to --data and --train, or use --protocol held-out."
        )
    return [f"{unseen:,} of the scored images were not training images."] if unseen else []


def _notes_on_budgets(study: Study) -> list[str]:
    norm = study.norm
    return [
        f"ε = {eps} was rounded down to {spell_eps(eps_in_8_bits(eps, norm), norm)}, since images "
        "have 8 bits."
        for eps in study.eps
        if is_rounded_down(eps, norm)
    ]
