"""The study behind `spillover audit`: every attack that suits the target, at a bounded cost."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spillover.classical.hog import HOG
from spillover.data.classes import match_classes
from spillover.data.imageset import ImageSet
from spillover.data.loading import open_images
from spillover.data.splitting import stratified_split
from spillover.errors import InputError, ModelError, blaming_the_model
from spillover.models.classifier import to_images
from spillover.models.estimators import Estimator
from spillover.models.hubs import imagenet_classes
from spillover.models.network import Size
from spillover.study.images import choose_size, select
from spillover.study.inspection import Inspector, own_size
from spillover.study.manifest import AuditRecord
from spillover.study.settings import Probe, Study
from spillover.study.sources import NamedPipeline, Source, as_network, load, parse_source

BUDGETS = ("4/255", "8/255", "16/255")
MITIGATIONS = ("jpeg", "median", "blur", "bit-depth", "randp:passes=3")
SURROGATE, SURROGATE_SIZE = "resnet18.a1_in1k", (224, 224)
TRANSFER_ATTACK = "dim:relative_step=0.25"

_HOG_SETTINGS = ("orientations", "cell", "block", "block_norm")
_SMALLEST_SURROGATE_SIDE = 64
_LARGEST_HOG_SIDE = 128
_SIZES_CHECKED = 256
_ALWAYS_UNTESTED = (
    "Changes that a budget on each pixel does not cover: patches, rotations, crops and printing.",
    "Attacks on the training data, and query attacks that need only labels.",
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
        return max(round(1.1e9 / forward_passes / self._pixels), 32)

    def surrogate(self, training_images: int) -> str:
        enlarged = max(self.size) < _SMALLEST_SURROGATE_SIDE
        pixels = _SMALLEST_SURROGATE_SIDE**2 if enlarged else self._pixels
        epochs = min(7e7 / pixels / training_images, 10)
        return f"{SURROGATE}:epochs={epochs:.2g}" + f",size={_SMALLEST_SURROGATE_SIDE}" * enlarged


def audit_study(
    target: Any,
    data: Any,
    *,
    train: Any = None,
    surrogates: Sequence[Any] = (),
    queries: int | None = None,
    fail_above: float | None = None,
    **settings: Any,
) -> Study:
    """`settings` are a study's, and replace the audit's own choices."""
    if fail_above is not None and not 0 <= fail_above <= 1:
        raise InputError(f"--fail-above is a rate from 0 to 1, such as 0.2, not {fail_above:g}.")
    defaults = {"eps": BUDGETS, "defences": MITIGATIONS, "attacks": [TRANSFER_ATTACK]}
    study = Study(data=data, surrogates=[SURROGATE], targets=target, **defaults | settings)
    if len(study.named_targets) != 1:
        raise InputError("An audit has one target. To compare several, use `spillover run`.")
    ((name, spec),) = study.named_targets.items()
    source = parse_source(spec, trust_pickle=study.trust_pickle)
    model = None if isinstance(source, NamedPipeline) else load(source)

    images = open_images(data, split="test", label_base=study.label_base)
    training = (
        None if train is None else open_images(train, split="train", label_base=study.label_base)
    )
    untested = list(_ALWAYS_UNTESTED)
    fine_tune = _needs_own_classes(training or images)
    if training is None:
        training = _own_training_split(data, images, study.label_base)
    if training is None:
        untested.append(
            "Images known to be new to the target. No training images were named, so it may have "
            "seen those that were attacked, which can make it look more accurate than it is."
        )
        if images.labelled and (fine_tune or model is None):
            training, images = stratified_split(images)

    first, _ = select(images, _SIZES_CHECKED, ())
    classes = (training or images).classes
    size = choose_size(study.size, first.own_sizes, own_size(model, classes) or SURROGATE_SIZE)
    sample = to_images(first.set.take([0]).resized(size).read()).contiguous()
    access = _Access.to(name, source, model, Inspector(classes, sample, training is not None))

    effort = Effort(size)
    own = effort.surrogate(len(training)) if training and fine_tune else SURROGATE
    chosen = Study(data=data, surrogates=surrogates or {SURROGATE: own}).named_surrogates
    if chosen.get(name, spec) != spec:
        chosen[f"{name} (surrogate)"] = chosen.pop(name)
    twins = _hog_twins(source, model, size) if training and not access.gradients else []
    probes = [Probe(model=twin, attack="pgd") for twin in twins]
    if access.gradients:
        probes.append(Probe(model=name, attack="apgd:steps=20"))
    else:
        untested.append("White-box attacks, since the target gives no gradients.")
    if access.scores and study.norm == "linf":
        probes.append(Probe(model=name, attack=f"square:queries={queries or effort.queries}"))
    else:
        untested.append("Query attacks, which need the target's scores and an L∞ budget.")
    if len(study.all_defences) > 1:
        informed = name if access.gradients else next(iter([*twins, *chosen]))
        middle = sorted(study.budgets)[len(study.budgets) // 2]
        attack = "mi-fgsm+through:relative_step=0.25,draws=2"
        probes.append(Probe(model=informed, attack=attack, eps=[middle]))

    if (limit := study.limit or effort.images) < len(images):
        untested.append(
            f"The other {len(images) - limit:,} images. --limit sets how many are used."
        )
    return Study(
        **{field: getattr(study, field) for field in study.model_fields_set}
        | {
            "data": images.resized(size),
            "train": training,
            "surrogates": chosen,
            "controls": ["shuffled"],
            "limit": limit,
            "probes": probes,
            "audit": AuditRecord(target=name, untested=untested, fail_above=fail_above),
        }
    )


@dataclass(frozen=True)
class _Access:
    """What the target gives an attacker who has it."""

    gradients: bool
    scores: bool

    @classmethod
    def to(cls, name: str, source: Source, model: Any, inspector: Inspector) -> "_Access":
        if isinstance(source, NamedPipeline):
            return cls(source.pipeline.has_gradients, source.pipeline.has_gradients)
        try:
            with blaming_the_model():
                return cls(as_network(model) is not None, inspector.gives_scores(model))
        except ModelError as error:
            height, width = inspector.sample.shape[2:]
            raise InputError(
                f"{name} fails on a {height}×{width} image ({error}). Give the size that it was "
                "made for with --size."
            ) from error


def _needs_own_classes(images: ImageSet) -> bool:
    if not images.labelled:
        return False
    imagenet = imagenet_classes()
    many_numbers = not images.classes.names and images.classes.count > imagenet.count * 0.9
    return (
        match_classes(images.classes, imagenet, can_train=not many_numbers, model_name="") is None
    )


def _own_training_split(data: Any, test: ImageSet, label_base: int | None) -> ImageSet | None:
    if not test.labelled or not isinstance(data, str | os.PathLike):
        return None
    training = open_images(data, split="train", label_base=label_base)
    same = training.ids == test.ids and np.array_equal(training.head(1).read(), test.head(1).read())
    return None if same else training


def _hog_twins(source: Source, model: Any, size: Size) -> list[str]:
    """Pipelines to fit in the target's likeness, with its HOG settings where they can be read."""
    known = source.pipeline if isinstance(source, NamedPipeline) else None
    steps = model.model.get_params().values() if isinstance(model, Estimator) else ()
    hog = known or next((step for step in steps if isinstance(step, HOG)), None)
    if hog:
        settings = ",".join(f"{setting}={getattr(hog, setting)}" for setting in _HOG_SETTINGS)
        return [f"{name}:{settings}" for name in ("hog-rbf-svm", "hog-linear-svm")]
    could_be_hog = isinstance(model, Estimator) or callable(model)
    return (
        ["hog-rbf-svm"]
        if could_be_hog and 24 <= min(size) <= max(size) <= _LARGEST_HOG_SIDE
        else []
    )
