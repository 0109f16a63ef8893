"""Scoring a submission on targets: clean, as submitted, and clipped to the budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from spillover.analysis.statistics import mean_rate
from spillover.data.decoding.pixels import fit, is_grey
from spillover.data.imageset import ImageSet
from spillover.data.scanned import ScannedImages
from spillover.models.classifier import Classifier, to_images
from spillover.models.network import Size
from spillover.models.non_classes import NO_ANSWER
from spillover.models.replies import NEVER_ANSWERS
from spillover.models.runtime.devices import choose_device, own_modes
from spillover.models.subjects import subjects_of
from spillover.sources.catalogue import (
    parse_source,
)
from spillover.sources.checks.chance import check_above_chance
from spillover.sources.checks.conventions import check_convention
from spillover.sources.checks.multi_label import check_single_label
from spillover.sources.inspection import Inspector
from spillover.sources.interface import Material, Source
from spillover.sources.matched import MatchedModel
from spillover.sources.size import sample_of, size_for
from spillover.study.plan.images import each_its_own_class
from spillover.support.errors import InputError, ModelError, blaming_the_model
from spillover.support.progress import Progress
from spillover.support.randomness import private_global_state
from spillover.support.tensors import images_at_once
from spillover.threats.grey import threat_for
from spillover.verification.checks import Budget
from spillover.verification.findings import Score
from spillover.verification.submission import Pairs

Pixels = NDArray[np.uint8]
Labels = NDArray[np.int64]
Predict = Callable[[Pixels, ImageSet], Labels]
"""From versions of some clean images to their classes."""

_VERSIONS = ("clean", "submitted", "clipped")
_PIXELS_IN_A_BATCH = 64 * 224 * 224
_LARGEST_BATCH = 512


def parse_target(name: str, model: Any, *, trust_pickle: bool) -> Source:
    source = parse_source(model, trust_pickle=trust_pickle)
    if source.needs_training:
        raise InputError(
            f"{name} has to be fitted first. Run `spillover train`, and give its folder instead."
        )
    return source


@dataclass(frozen=True)
class Scorer:
    budget: Budget
    size: int | None
    targeted: bool
    allow_chance: bool
    device: str | None
    progress: Progress

    def score(
        self, name: str, source: Source, pairs: Pairs, sizes: set[Size]
    ) -> tuple[list[Score], list[str]]:
        """A target's scores on pairs whose own sizes are `sizes`, and notes."""
        pairs, notes = _held_out(name, source, pairs)
        if not len(pairs):
            return [], notes
        data = pairs.clean
        if not data.labelled and source.finds_originals(has_train=False):
            data = each_its_own_class(data)
        size = size_for(source, self.size, sizes)
        sample = sample_of(data, size)
        try:
            with own_modes(choose_device(self.device)), private_global_state():
                predict, matched = self._predictor(name, source, data.resized(size), sample)
                predictions = self._predict_all(name, predict, pairs, size)
        except ModelError as error:
            raise ModelError(f"{name} failed: {error}") from error
        answered = predictions != NO_ANSWER
        if not (known := answered[0]).any():
            raise ModelError(f"{name} failed: {NEVER_ANSWERS}.")
        if matched and data.labelled and not self.allow_chance:
            classes, choices = matched.classes.count, matched.record.choices
            check_above_chance(name, data.labels[known], predictions[0, known], classes, choices)

        labels = data.labels if data.labelled else predictions[0]
        right = predictions == labels
        fooled = predictions == data.target_labels if self.targeted else ~right
        scores = []
        for row, version in enumerate(_VERSIONS):
            scored = answered[row] & known
            success = mean_rate((fooled[row] & right[0] & scored)[None], right[:1] & scored)
            score = Score(
                target=name,
                images=version,
                n=int(scored.sum()),
                n_correct=success.n,
                accuracy=float(right[row, scored].mean()) if scored.any() else np.nan,
                success_rate=success.rate,
                success_low=success.low,
                success_high=success.high,
                model_labelled=not data.labelled,
                targeted=self.targeted,
                height=size[0],
                width=size[1],
                no_answers=int((~answered[row]).sum()),
            )
            scores.append(score)
        return scores, notes

    def _predictor(
        self, name: str, source: Source, clean: ImageSet, sample: Tensor
    ) -> tuple[Predict, MatchedModel | None]:
        """From pixels to the data's classes, or to the model's own if the data has none."""
        if source.needs_data:
            aims = clean.target_labels if self.targeted else None
            scored = ScannedImages.of(replace(clean, target_labels=aims))
            material = Material(None, clean, scored, device=self.device, progress=self.progress)
            source = source.for_data(clean.classes, sample, material)
        check_single_label(name, source, clean)
        classes, on_device = clean.classes, sample.to(choose_device(self.device))
        if not classes.count:
            model = source.load()
            with blaming_the_model():
                return partial(self._in_turns, model.classifier(classes, on_device)), None
        found = Inspector(classes, sample, can_train=False).inspect(name, source)
        assert isinstance(found, MatchedModel)
        check_convention(found, clean)
        with blaming_the_model():
            classifier = found.load().classifier(classes, on_device)

        def predict(pixels: Pixels, images: ImageSet) -> Labels:
            answers = found.source.as_classes(
                self._in_turns(classifier, pixels, images), images.ids
            )
            return found.in_data_classes(answers, numbered=not classes.names)

        return predict, found

    def _in_turns(self, classifier: Classifier, pixels: Pixels, images: ImageSet) -> Labels:
        turns = classifier.turns(subjects_of(images, targeted=self.targeted))
        return np.concatenate([asked.predict(pixels[rows]) for rows, asked in turns])

    def _predict_all(self, name: str, predict: Predict, pairs: Pairs, size: Size) -> Labels:
        """Predictions as versions × images."""
        at_once = images_at_once(_PIXELS_IN_A_BATCH, size, _LARGEST_BATCH)
        predictions = []
        with self.progress.bar(f"Scoring {name}", len(pairs)) as advance:
            for batch in pairs.batches(at_once):
                clean, submitted, clipped = self._versions(batch, size)
                moved = (submitted != clipped).any(axis=(1, 2, 3))
                with blaming_the_model():
                    answers = np.stack([predict(each, batch.clean) for each in (clean, submitted)])
                    answers = answers[[0, 1, 1]]
                    if moved.any():
                        answers[2, moved] = predict(clipped[moved], batch.clean.take(moved))
                predictions.append(answers)
                advance(len(batch))
        return np.concatenate(predictions, axis=1)

    def _versions(self, pairs: Pairs, size: Size) -> Pixels:
        """Images are clipped at their own size, where ε applies, and only then resized."""
        versions = np.empty((len(_VERSIONS), len(pairs), *size, 3), np.uint8)
        for row, clean in pairs.clean.store.decoded():
            ((_, submitted),) = pairs.adversarial.store.take(np.array([row])).decoded()
            clipped = _clipped(clean, submitted, self.budget)
            versions[:, row] = [fit(pixels, size) for pixels in (clean, submitted, clipped)]
        return versions


def _clipped(clean: Pixels, submitted: Pixels, budget: Budget) -> Pixels:
    change = np.subtract(submitted, clean, dtype=np.float64)
    threat = threat_for(budget.norm, budget.eps, grey=is_grey(clean) and is_grey(submitted))
    if threat.size(change / 255) <= budget.eps:
        return submitted
    clipped = threat.quantise(to_images(submitted[None]), to_images(clean[None]))
    return clipped[0].permute(1, 2, 0).numpy()


def _held_out(name: str, source: Source, pairs: Pairs) -> tuple[Pairs, list[str]]:
    if not (seen := source.trained_on()):
        return pairs, []
    kept = pairs.take([scan.digest not in seen for scan in pairs.clean.scan()])
    if overlap := len(pairs) - len(kept):
        return kept, [f"{name} was trained on {overlap:,} of the images, so they were not scored."]
    return kept, []
