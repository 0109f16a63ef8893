"""Whether an audit's attacks were all that its target allows, and what its gate then says."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import pandas as pd

from spillover.analysis.results import Results
from spillover.auditing.exposure import ANY
from spillover.auditing.record import Baseline, Gap, Question, audit_of
from spillover.auditing.unsound import gaps_at
from spillover.study.store.manifest import Manifest
from spillover.support.errors import InputError, shareable
from spillover.support.wording import counted, interval

Gate = Literal["pass", "fail", "inconclusive"]

# With fewer, hardly any loss could be significant.
_FEWEST_SHARED = 10


@dataclass(frozen=True)
class Verdict:
    gate: Gate | None
    """None without a limit or a baseline."""
    gaps: list[Gap]
    """Why the exposure may be higher than was measured."""
    undecided: Gap | None
    """Set if the limit lies inside the interval."""
    worst: Any
    """The row of `exposure` with the highest rate over all attacks, or None."""
    worse: tuple[float, ...] = ()
    """The budgets at which it is measurably worse than the baseline."""
    incomparable: Gap | None = None
    """Why the baseline cannot show whether it is."""

    @property
    def doubt(self) -> Gap | None:
        """The first reason for which the exposure is no answer to the question that was asked."""
        if self.gate == "inconclusive":
            return next(iter(self.gaps), self.undecided or self.incomparable)
        # No attack could add to an exposure of 100%.
        is_whole = self.worst is not None and self.worst.success_rate == 1
        return None if is_whole else next(iter(self.gaps), None)


def judge(results: Results) -> Verdict:
    """What an audit's gate says, and why its exposure may be too low."""
    manifest = results.manifest
    if (audit := audit_of(manifest)) is None:
        raise InputError(f"The exposure was not measured: {results.folder.path} is not an audit.")
    overall = results.exposure[results.exposure.attacker == ANY]
    rows = overall.dropna(subset="success_rate").sort_values("success_rate", kind="stable")
    gaps = [*_failures(manifest), *audit.gaps]
    has_gate = audit.fail_above is not None or audit.baseline is not None
    if rows.empty:
        cause = f"{audit.target} answered no attacked image that it got right when clean."
        gaps.append(Gap(cause=cause, remedy="Check the labels, and that it answers every image."))
        return Verdict("inconclusive" if has_gate else None, gaps, None, None)

    worst = next(rows[rows.success_rate == rows.success_rate.max()].itertuples())
    if not gaps:
        outcomes, distances = results.outcomes, results.image_distances
        found = (gap for eps in rows.eps for gap in gaps_at(eps, outcomes, manifest, distances))
        gaps = list(islice(found, 1))
    if not has_gate:
        return Verdict(None, gaps, None, worst)

    limit, undecided = audit.fail_above, None
    if limit is not None and rows.success_low.max() <= limit < rows.success_high.max():
        undecided = _too_few_images(rows, limit, audit.available > manifest.data.images)
    worse, incomparable = _compared(results, audit.baseline) if audit.baseline else ((), None)
    gate: Gate = "inconclusive" if gaps or undecided or incomparable else "pass"
    if worse or (limit is not None and worst.success_rate > limit):
        gate = "fail"
    return Verdict(gate, gaps, undecided, worst, worse, incomparable)


def _compared(results: Results, baseline: Baseline) -> tuple[tuple[float, ...], Gap | None]:
    rows = results.baseline[results.baseline.eps > 0]
    shared = int(rows.n.min()) if len(rows) else 0
    if shared < max(_FEWEST_SHARED, min(results.manifest.data.images, len(baseline.images)) / 2):
        cause = f"This audit and its baseline share only {counted(shared, 'image')}."
        return (), Gap(cause=cause, remedy="Give both the same --data, with more images.")
    worse = tuple(rows.eps[rows.verdict == "lower"])
    # A weaker attacker flatters its side, so only a loss to that attacker would show anything.
    scores_only = results.manifest.attached("audit").scores_only
    if scores_only != baseline.scores_only and bool(worse) != scores_only:
        cause = "Only one of this audit and its baseline could attack the weights."
        return (), Gap(cause=cause, remedy="Audit both releases in the same form.")
    now = Question.put_to_target(results.manifest)
    if (before := baseline.question or now) != now:
        # So does an easier question.
        is_easier = now.alternatives < before.alternatives
        if now.kind != before.kind or bool(worse) != is_easier:
            cause = f"The model chose among {now}, and its baseline among {before}."
            return (), Gap(
                cause=cause, remedy="Audit both releases with the same data and settings."
            )
    if worse and not baseline.complete:
        cause = "It does worse than a baseline whose attacks were incomplete, and so flatter it."
        return (), Gap(cause=cause, remedy="Follow the remedy in the baseline's own report.")
    return worse, None


def _failures(manifest: Manifest) -> Iterator[Gap]:
    for name, cause in manifest.failures.items():
        yield Gap(
            cause=f"{name} failed ({shareable(cause)}), so not every attack ran.",
            remedy="Mend that, and run the same command again.",
        )


def _too_few_images(rows: pd.DataFrame, limit: float, more_at_hand: bool) -> Gap:
    row = rows.loc[rows.success_high.idxmax()]
    remedy = "Leave out --limit, or raise it." if more_at_hand else "Give --data more images."
    return Gap(
        cause=f"The limit of {100 * limit:g}% lies inside the 95% interval of the exposure, "
        f"{interval(row.success_low, row.success_high)}% on {counted(row.n_correct, 'image')}.",
        remedy=remedy if limit else "No number of images can show 0%, so set a limit above it.",
    )
