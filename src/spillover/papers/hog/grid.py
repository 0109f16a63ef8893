"""A run's models as a grid of classifiers × configurations, worked out from their settings."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from spillover.analysis.outcomes import Condition
from spillover.analysis.statistics import Rate
from spillover.report.run import ReportedRun
from spillover.sources.record import ModelRecord
from spillover.support.wording import listed
from spillover.threats.budgets import budget

Configuration = tuple[Any, ...]
"""A value for each of the grid's axes."""
_BUDGETS = ("noise", "adversarial")


class Variant(NamedTuple):
    name: str
    classifier: str
    configuration: Configuration


class Grid:
    """The axes are the settings that all pipelines have, and that vary within an architecture.

    It covers the models that met the strongest attack, of which there must be one.
    """

    def __init__(self, run: ReportedRun) -> None:
        self.run = run
        scored = run.outcomes.rows[run.attack]
        pipelines = [m for m in run.manifest.models if m.settings and m.name in scored]
        families: dict[str, list[ModelRecord]] = {}
        for model in pipelines:
            families.setdefault(model.architecture or model.name, []).append(model)
        varying = {name: _varying(models) for name, models in families.items()}
        self.axes = [
            key
            for key in dict.fromkeys(key for model in pipelines for key in model.settings)
            if all(key in model.settings for model in pipelines)
            and any(key in keys for keys in varying.values())
        ]
        self.variants: dict[tuple[str, Configuration], Variant] = {}
        for architecture, models in families.items():
            for model in models:
                own = [key for key in varying[architecture] if key not in self.axes]
                spelled = ",".join(f"{key}={model.settings.get(key)}" for key in own)
                classifier = f"{architecture}:{spelled}" if own else architecture
                place = classifier, tuple(model.settings[key] for key in self.axes)
                place = (model.name, place[1]) if place in self.variants else place
                self.variants[place] = Variant(model.name, *place)
        self.others = [name for name in scored if name not in {m.name for m in pipelines}]
        """Networks and functions."""
        self.classifiers = list(dict.fromkeys(classifier for classifier, _ in self.variants))
        self.configurations = list(dict.fromkeys(place[1] for place in self.variants))
        self.budgets = sorted(eps for eps in run.budgets if run.rivals(eps))

    @cached_property
    def baseline(self) -> Configuration:
        """The configuration that the most others differ from in one setting alone."""

        def neighbours(centre: Configuration) -> int:
            return sum(len(self._along(centre, axis)) for axis in self.axes)

        return max(self.configurations, key=neighbours)

    @cached_property
    def best(self) -> Configuration:
        """Of the configurations with the most classifiers, the most accurate when clean."""

        def merit(configuration: Configuration) -> tuple[int, float]:
            members = self.members(configuration)
            clean = [self.accuracy(self.run.attack.clean, member.name) for member in members]
            return len(members), sum(accuracy.rate for accuracy in clean if accuracy)

        return max(self.configurations, key=merit)

    @cached_property
    def lines(self) -> dict[str, dict[Any, Configuration]]:
        """For each axis, the configurations that differ from the baseline in it alone, by value."""
        lines = {axis: self._along(self.baseline, axis) for axis in self.axes}
        return {axis: line for axis, line in lines.items() if len(line) > 1}

    @property
    def key(self) -> str:
        """What the initials in `label` stand for."""
        meanings = [f"{initial} is {axis}" for axis, initial in self._initials.items()]
        return f"{listed(meanings, most=len(meanings))}." if meanings else ""

    def caption(self, text: str) -> str:
        return " ".join([*text.split(), f"Crafted on {self.run.attack.surrogate}."])

    def label(self, configuration: Configuration) -> str:
        settings = zip(self.axes, configuration, strict=True)
        words = [
            f"{self._initials.get(axis, f'{axis}=')}{spell(axis, value)}"
            for axis, value in settings
            if value is not None
        ]
        return " ".join(words) or "plain"

    def members(self, configuration: Configuration) -> list[Variant]:
        return [variant for place, variant in self.variants.items() if place[1] == configuration]

    def conditions(self, eps: float) -> list[Condition]:
        """Clean, noise, then the attacks of the strongest one's surrogate."""
        attacks = self.run.rivals(eps)
        controls = [attacks[0].clean, attacks[0].noise]
        return [c for c in [*controls, *attacks] if c in self.run.outcomes.rows]

    def accuracy(self, condition: Condition, target: str) -> Rate | None:
        row = self.run.pooled.get((condition, target))
        if row is None or not row.n:
            return None
        return Rate(row.adversarial_accuracy, row.adversarial_low, row.adversarial_high, row.n)

    def retention(self, condition: Condition, target: str) -> float:
        """Accuracy under the condition as a share of clean accuracy, or NaN."""
        after, before = (self.accuracy(c, target) for c in (condition, condition.clean))
        return after.rate / before.rate if after and before and before.rate else float("nan")

    def correlations(self, attacks: Sequence[str]) -> tuple[pd.DataFrame, int]:
        """Pearson's r between the numeric settings, ε and results, and its number of points."""
        records = []
        for eps in self.budgets:
            for name, _, configuration in self.variants.values():
                record = dict(zip(self.axes, configuration, strict=True)) | {"ε": eps}
                rivals = [c for c in self.run.rivals(eps) if c.attack in attacks]
                for condition in [self.run.attack.clean, *rivals]:
                    if accuracy := self.accuracy(condition, name):
                        record[f"{condition.attack} accuracy"] = accuracy.rate
                records.append(
                    record | {f"{c.attack} retention": self.retention(c, name) for c in rivals}
                )
        numbers = pd.DataFrame(records).select_dtypes("number")
        return numbers.loc[:, numbers.nunique() > 1].corr(), len(records)

    @cached_property
    def _initials(self) -> dict[str, str]:
        letters = [axis[0].upper() for axis in self.axes]
        return {
            axis: letter
            for position, (axis, letter) in enumerate(zip(self.axes, letters, strict=True))
            if letters.count(letter) == 1
            and all(type(each[position]) is int for each in self.configurations)
        }

    def _along(self, centre: Configuration, axis: str) -> dict[Any, Configuration]:
        at = self.axes.index(axis)
        line = {
            other[at]: other
            for other in self.configurations
            if (other[:at], other[at + 1 :]) == (centre[:at], centre[at + 1 :])
        }
        return dict(sorted(line.items(), key=lambda item: (item[0] is not None, item[0])))


def spell(setting: str, value: Any) -> str:
    if setting in _BUDGETS and value is not None:
        return budget(value, "linf")
    return f"{value:.3g}" if isinstance(value, float) else "none" if value is None else str(value)


def _varying(models: Iterable[ModelRecord]) -> list[str]:
    settings = [model.settings for model in models]
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]
