"""Everything that can be checked before long work begins."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.loading import Split, open_images
from spillover.data.scanned import ScannedImages
from spillover.defences.base import Defence
from spillover.defences.catalogue import parse_defence, tried
from spillover.models.copies.recording import NoCopy
from spillover.models.network import Size, frozen_copy, size_of
from spillover.models.runtime.devices import choose_device
from spillover.sources.catalogue import (
    parse_source,
)
from spillover.sources.inspection import Inspector
from spillover.sources.interface import Material, Source
from spillover.sources.matched import MatchedModel, Untrained
from spillover.sources.size import (
    failure_at_size,
    sample_of,
    size_advice,
    size_for,
    size_past_limit,
)
from spillover.study.plan.attacks import PlannedAttack, list_attacks
from spillover.study.plan.images import (
    each_its_own_class,
    examples_of,
    of_both,
    select,
    with_one_target,
    with_target_labels,
)
from spillover.study.plan.measures import Measure, measure_key, parse_measure
from spillover.study.settings.study import Study
from spillover.study.store.manifest import HELD_OUT
from spillover.support.errors import InputError, ModelError, blaming_the_model
from spillover.support.progress import Progress
from spillover.support.registry import EXTRAS
from spillover.support.specs import split_members
from spillover.support.user_code.faults import Failure
from spillover.support.user_code.fingerprint import fingerprint
from spillover.support.user_code.neighbours import forget_neighbours
from spillover.support.wording import listed
from spillover.threats.budgets import eps_in_8_bits, is_rounded_down, spell_eps

_POOL_SIZE = 64


@dataclass(frozen=True)
class Setup:
    """A study with its names resolved and its images chosen."""

    study: Study
    attacks: list[PlannedAttack]
    defences: dict[str, Defence]
    identities: dict[str, Any]
    """What each defence's results are keyed by."""
    measures: dict[str, tuple[Measure, str]]
    """Each with what its values are keyed by."""
    sources: dict[str, Source]
    """The study's single models, its ensembles' members, and the networks that defences need."""
    ensembles: dict[str, list[str]]
    classes: Classes
    data: ImageSet
    images: ScannedImages
    train: ScannedImages | None
    examples: ScannedImages | None
    """The training images that a universal attack is made from."""
    left_out: Collection[str]
    """The hashes of the images that must not be scored."""
    overlap: int
    sample: Tensor
    notes: list[str]
    labeller: str | None
    """The model whose answers stand in for labels, if the data has none."""
    material: Material

    @property
    def size(self) -> Size:
        return size_of(self.sample)

    def inspect(self, name: str, source: Source) -> MatchedModel | Untrained:
        roles = [name, *(joined for joined, members in self.ensembles.items() if name in members)]
        attacks = [attack.recipe for attack in self.attacks if attack.surrogate in roles]
        if name in self.study.named_surrogates:
            attacks += [recipe for extra in EXTRAS.values() for recipe in extra.needs(self.study)]
        can_train = self.train is not None and any(role in self.study.models for role in roles)
        inspector = Inspector(
            self.classes, self.sample, can_train, len(self.train or ()), self.material
        )
        found = inspector.inspect(name, source, attacks)
        if isinstance(found, MatchedModel) and name in self.study.deployed:
            return replace(found, deployed=True)
        return found

    def inspect_all(self) -> tuple[dict[str, MatchedModel | Untrained], dict[str, str]]:
        """The models, and why each target that raises does. Any other fault stops the study."""
        models, failures = {}, dict[str, str]()
        for name, source in self.sources.items():
            try:
                models[name] = self.inspect(name, source)
            except ModelError as error:
                if name in self.study.named_surrogates or name not in self.study.named_targets:
                    raise failure_at_size(name, source, error, self.classes, self.sample) from error
                advice = size_advice(source, self.classes, self.sample)
                failures[name] = Failure.of(error, f"{error}.{advice}".rstrip("."))
        return models, failures

    def pool(self, frozen_ids: list[str]) -> ScannedImages:
        """The partner images: the same ones whatever the limit, and as frozen by an earlier run."""
        if self.examples:
            return self.examples.take(np.arange(min(_POOL_SIZE, len(self.examples))))
        rows = {image_id: row for row, image_id in enumerate(self.data.ids)}
        if kept := [rows[image_id] for image_id in frozen_ids if image_id in rows]:
            return ScannedImages.of(self.data.take(np.array(kept))).resized(self.size)
        return select(self.data, _POOL_SIZE, self.left_out)[0].resized(self.size)


def set_up(study: Study, folder: Path, progress: Progress, held: Sequence[str] = ()) -> Setup:
    device = choose_device(study.device)
    forget_neighbours()
    defences = {name: parse_defence(spec) for name, spec in study.named_defences.items()}
    # For its errors. What it costs to go through the user's defence is known only after its trial.
    list_attacks(study, defences)
    measures = {name: parse_measure(spec) for name, spec in study.named_measures.items()}
    split = {name: split_members(spec) for name, spec in study.models.items()}
    ensembles = {name: members for name, members in split.items() if len(members) > 1}
    specs: dict[str, Any] = {}
    for name in study.models:
        specs |= {one: study.models.get(one, one) for one in ensembles.get(name, [name])}
    specs |= {name: name for defence in defences.values() for name in defence.models}
    sources = {
        name: parse_source(spec, trust_pickle=study.trust_pickle).begin(folder, progress)
        for name, spec in specs.items()
    }
    deployed = [one for name in study.deployed for one in ensembles.get(name, [name])]
    sources |= {name: sources[name].as_deployed() for name in deployed}
    first = next(iter(sources.values()))

    held_out = study.protocol == HELD_OUT
    scored: Split = "test" if held_out else "train"
    data, train = open_images(study.data, split=scored, label_base=study.label_base), None
    if too_large := size_past_limit(data):
        size_for(first, study.size, too_large)
    if study.train is not None:
        training_set = open_images(study.train, split="train", label_base=study.label_base)
        if study.universal and training_set.labelled:
            training_set = replace(
                training_set, classes=of_both(training_set.classes, data.classes)
            )
        data = data.with_classes(training_set.classes) if data.labelled else data
        progress.say(f"Checking {len(training_set):,} training images...")
        train = ScannedImages.of(training_set)
    if study.one_per_class and not data.labelled:
        raise InputError(f"{data.source} has no labels, so --one-per-class cannot choose from it.")
    labeller = None if data.labelled else _labeller(study, sources, ensembles)
    if not (data.labelled or labeller):
        data = each_its_own_class(data)
    if data.labelled:
        data = with_target_labels(data) if study.targeted else replace(data, target_labels=None)
    if study.universal and train:
        train.set.require_labels("the examples that a universal attack is made from")
        data.require_labels("scored in a universal study")
        data = with_one_target(data) if study.targeted else data

    fitted_on = {digest for source in sources.values() for digest in source.trained_on()}
    fitted_on.update(train.digests if train else ())
    left_out = fitted_on if held_out else set()
    images, overlap = select(
        data, study.limit, left_out, one_per_class=study.one_per_class, held=held
    )
    notes = _notes_on_budgets(study) + _notes_on_darkness(images)
    if not held_out:
        notes += _notes_on_unseen(images, fitted_on)
    if "shuffled" in study.controls and len(images) < 2:
        raise InputError(
            "The shuffled control moves perturbations between images. Give two or more."
        )

    size = size_for(first, study.size, images.own_sizes)
    images, train = images.resized(size), train and train.resized(size)
    sample = sample_of(images.set, size)
    material = Material(train, data.resized(size), images, None, study.device, progress)
    classes = data.classes
    if labeller:
        source = sources[ensembles.get(labeller, [labeller])[0]]
        classes = _classes_to_label_with(source, sample, material)
    identities = {name: tried(name, defence, size) for name, defence in defences.items()}
    attacks = list_attacks(study, defences)
    notes += _notes_on_twins(attacks) if study.passes else []
    return Setup(
        study,
        attacks,
        defences,
        identities,
        {name: (each, measure_key(name, each, sample, device)) for name, each in measures.items()},
        sources,
        ensembles,
        classes,
        data,
        images,
        train,
        examples_of(train, data) if study.universal and train else None,
        left_out,
        overlap,
        sample,
        notes,
        labeller,
        material,
    )


def _labeller(
    study: Study, sources: Mapping[str, Source], ensembles: Mapping[str, list[str]]
) -> str | None:
    """The first model that knows classes: as a rule, the first surrogate."""
    for name in study.models:
        members, has_train = ensembles.get(name, [name]), study.train is not None
        able = [one for one in members if not sources[one].finds_originals(has_train=has_train)]
        if able:
            return name if able == members else able[0]
    return None


def _classes_to_label_with(surrogate: Source, sample: Tensor, material: Material) -> Classes:
    if material.train:
        return material.train.set.classes
    with suppress(NoCopy), blaming_the_model(sparing=NoCopy):
        if not surrogate.needs_training:
            model = surrogate.for_data(Classes(0), sample, material).load()
            network = model.differentiable(Classes(0), sample)
            classes = frozen_copy(network, sample).classes
            assert classes is not None
            return classes
    raise InputError("Images without labels need a network as the first surrogate, or --train.")


def _notes_on_unseen(images: ScannedImages, fitted_on: set[str]) -> list[str]:
    """Every table of the `hog-paper` protocol will say that it scored training images."""
    unseen = sum(digest not in fitted_on for digest in images.digests)
    if unseen == len(images):
        raise InputError(
            f"The protocol hog-paper scores training images, and {images.set.source} has none. "
            "Give the same images to --data and --train, or use --protocol held-out."
        )
    return [f"{unseen:,} of the scored images were not training images."] if unseen else []


def _notes_on_twins(attacks: Sequence[PlannedAttack]) -> list[str]:
    alike: dict[str, dict[str, None]] = {}
    for attack in attacks:
        alike.setdefault(fingerprint(attack.recipe), {})[attack.attack] = None
    twins = [listed(list(names)) for names in alike.values() if len(names) > 1]
    return [f"At this number of passes, {names} are one and the same attack." for names in twins]


def _notes_on_darkness(images: ScannedImages) -> list[str]:
    if not images.nearly_black:
        return []
    return [
        f"Nearly black with 8 bits: {len(images.nearly_black):,} of {len(images):,} images, such "
        f"as {images.nearly_black[0]}. If they should not be, save copies that fill the range."
    ]


def _notes_on_budgets(study: Study) -> list[str]:
    norm = study.norm
    return [
        f"ε = {eps} was rounded down to {spell_eps(eps_in_8_bits(eps, norm), norm)}, since images "
        "have 8 bits."
        for eps in study.eps
        if is_rounded_down(eps, norm)
    ]
