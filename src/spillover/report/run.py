"""A run as its report sees it."""

from functools import cached_property
from typing import Any

import pandas as pd

from spillover.analysis.outcomes import Condition
from spillover.analysis.rates import SUCCESS
from spillover.analysis.results import Results
from spillover.report.document import Finding
from spillover.study.store.manifest import HELD_OUT, NO_DEFENCE
from spillover.support.registry import REPORTS
from spillover.support.wording import counted
from spillover.threats.budgets import stated


class ReportedRun:
    """The strongest attack on undefended targets, and what tables and figures share about it.

    A subclass in `REPORTS` gives a kind of run an opening of its own.
    """

    kind = "report on adversarial transfer"
    leaves_out: frozenset[str] = frozenset()
    """Names in `SECTIONS` and `LEADING_TABLES`."""
    is_verdict = False
    """Whether the opening is a verdict on the attacks too, which even bare tables must carry."""

    @staticmethod
    def of(results: Results) -> "ReportedRun":
        kinds = (kind for kind in REPORTS.values() if kind.suits(results))
        return next(kinds, ReportedRun)(results)

    @staticmethod
    def suits(results: Results) -> bool:
        return True

    def __init__(self, results: Results) -> None:
        self.results = results
        self.manifest = results.manifest
        self.outcomes = results.outcomes
        cells = self.outcomes.cells
        self.images = int(self.outcomes.scored.any(axis=0).sum())
        self.budgets: list[float] = [eps for eps in cells.eps.unique() if eps] or [0.0]
        self.defences: list[str] = list(cells.defence.unique()) or [NO_DEFENCE]
        self.defence = NO_DEFENCE if NO_DEFENCE in self.defences else self.defences[0]
        self.means = where(results.transfer_means, defence=self.defence).dropna(subset=SUCCESS)
        self.strongest = highest(where(self.means, kind="attack"), "success_rate")
        """Its row of `transfer_means`, or None if no attack has a black-box result."""
        self.eps: float = max(self.budgets) if self.strongest is None else self.strongest.eps

    @property
    def opening(self) -> Finding | None:
        """What takes the place of the usual finding."""
        return None

    @property
    def doubt(self) -> str | None:
        """A line that has to come before any number."""
        return None

    def own_files(self) -> dict[str, str]:
        """What is saved with every format, by file name."""
        return {}

    @cached_property
    def attack(self) -> Condition:
        """The strongest attack. There must be one."""
        return condition_of(self.strongest)

    @cached_property
    def targets(self) -> pd.DataFrame:
        """Its rows of `seeds` for black-box targets, the most often fooled first."""
        rows = where(self.results.seeds, **self.attack._asdict(), white_box=False)
        return rows[rows.n_correct > 0].sort_values("success_rate", ascending=False, kind="stable")

    @property
    def most_fooled(self) -> tuple[str, str]:
        """The target that it fools most often, and the two of them in words."""
        target, attack = self.targets.target.iloc[0], self.attack
        return target, f"{target} under {attack.attack} {self.at(attack.eps, attack.defence)}"

    @cached_property
    def white_box(self) -> pd.DataFrame:
        """The rows of `seeds` for attacks that took the target's own gradients."""
        rows = where(self.results.seeds, white_box=True, defence=self.defence)
        return rows[~rows.attack.isin([attack.attack for attack in self.outcomes.queries])]

    @cached_property
    def kin(self) -> dict[tuple[str, str], list[str]]:
        """The families of encoders that a surrogate shares with a black-box target, if any."""
        families = {model.name: set(model.families) for model in self.manifest.models}
        cells = self.outcomes.cells
        return {
            pair: sorted(shared)
            for pair in dict.fromkeys(zip(cells.surrogate, cells.target, strict=True))
            if pair not in self.outcomes.white_box
            and (shared := families.get(pair[0], set()) & families.get(pair[1], set()))
        }

    @cached_property
    def pooled(self) -> dict[tuple[Condition, str], Any]:
        """The rows of `seeds`, by condition and target."""
        return {(condition_of(row), row.target): row for row in self.results.seeds.itertuples()}

    @cached_property
    def compared(self) -> dict[tuple[Condition, str], Any]:
        """The rows of `comparisons`, by attack and what it is set against, both ways round."""
        rows = where(self.results.comparisons, defence=self.defence)
        turned = rows.assign(
            attack=rows.against,
            against=rows.attack,
            difference=-rows.difference,
            low=-rows.high,
            high=-rows.low,
            verdict=rows.verdict.replace({"higher": "lower", "lower": "higher"}),
        )
        both = [*rows.itertuples(), *turned.itertuples()]
        return {(condition_of(row), row.against): row for row in both if row.n}

    def rivals(self, eps: float) -> list[Condition]:
        """The attacks at `eps` from the strongest one's surrogate, in the study's order."""
        rows = where(self.means, kind="attack", surrogate=self.attack.surrogate, eps=eps)
        return [condition_of(row) for row in rows.itertuples()]

    @property
    def success(self) -> str:
        """Success, defined."""
        fate = "assigns to the attacker's class" if self.manifest.targeted else "gets wrong"
        return (
            f"Of the images that a model gets right when clean, the share it {fate} when attacked"
        )

    def at(self, eps: float, defence: str = NO_DEFENCE) -> str:
        behind = "" if defence == NO_DEFENCE else f", behind {defence}"
        return f"at {stated(eps, self.manifest.norm)}{behind}"

    def labelled(self, caption: str, *, selected: bool = True) -> str:
        """`caption`, with what no table or figure may be read without.

        `selected` is false for figures that the study's selection of images does not apply to.
        """
        if self.outcomes.selected and selected:
            caption += f" Only the {counted(self.images, 'image')} that every model gets right."
        if self.manifest.protocol != HELD_OUT:
            caption += f" Scored on training images (protocol {self.manifest.protocol})."
        if self.manifest.labelled_by:
            caption += f" Model-labelled: right means agreeing with {self.manifest.labelled_by}."
        return caption.strip()


def where(frame: pd.DataFrame, **values: Any) -> pd.DataFrame:
    for column, value in values.items():
        frame = frame[frame[column] == value]
    return frame


def highest(frame: pd.DataFrame, column: str) -> Any:
    """The first row with the highest value, or None."""
    known = frame.dropna(subset=column)
    return next(known.sort_values(column, ascending=False, kind="stable").itertuples(), None)


def condition_of(row: Any) -> Condition:
    return Condition(row.surrogate, row.attack, row.eps, row.defence)
