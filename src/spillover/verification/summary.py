"""A verification as text."""

from collections.abc import Iterator
from itertools import groupby

from spillover.support.wording import counted, interval, percent, visible
from spillover.threats.budgets import budget, stated
from spillover.threats.catalogue import threat_of
from spillover.verification.checks import Check, Status
from spillover.verification.findings import Findings, Score

_MOST_FILES_LISTED = 10
_MEANINGS = {
    Status.OK: "changed within the budget.",
    Status.UNCHANGED: "the same pixels as the clean image.",
    Status.OVER_BUDGET: "changed by more than the budget allows.",
    Status.TRUNCATED: "exactly one level past ε, and only downward. That is truncation: "
    "(x * 255).astype(uint8) cuts off where it should round. Save with (x * 255).round().",
    Status.LOSSY: "saved in a lossy format, so the pixels are not those crafted, and depend on the "
    "decoder. Save as PNG.",
    Status.RESIZED: "not of the clean image's size, so the change cannot be measured. Give the "
    "clean images at the size that was attacked.",
    Status.MISSING: "no adversarial image has this name.",
    Status.EXTRA: "no clean image has this name.",
    Status.AMBIGUOUS: "the name does not say which images belong together. Use the same folders "
    "and names on both sides.",
    Status.UNREADABLE: "the file cannot be decoded.",
    Status.UNVERIFIABLE: "the file holds more than its 8-bit colours show. Save as 8-bit RGB PNG.",
}
_VERSIONS = {"clean": "clean", "submitted": "as submitted", "clipped": "clipped to ε"}


def summary(result: Findings, *, all_files: bool = False) -> str:
    """The findings by kind, the scores and the notes. The verdict comes last, to stay in view."""
    notes = [f"Note: {note}" for note in result.notes]
    sections = [[*_findings(result, all_files)], *_scores(result), notes, [_verdict(result)]]
    return "\n\n".join("\n".join(map(visible, lines)) for lines in sections if lines)


def _findings(result: Findings, all_files: bool) -> Iterator[str]:
    for status in Status:
        # A lossy file is listed as that too when it has another fault.
        checks = [
            check
            for check in result.checks
            if check.status is status
            or (status is Status.LOSSY and check.lossy and not check.status.passes)
        ]
        if checks:
            yield f"{status} ({len(checks):,}): {_MEANINGS[status]}"
        if status is not Status.OK:
            shown = checks if all_files else checks[:_MOST_FILES_LISTED]
            yield from (_line(check, status) for check in shown)
            if len(shown) < len(checks):
                yield f"  and {len(checks) - len(shown):,} more (--all lists them)"


def _line(check: Check, listed_as: Status) -> str:
    detail = f": {check.detail}" if check.detail and check.status is listed_as else ""
    return f"  {check.adversarial or check.clean}{detail}"


def _scores(result: Findings) -> Iterator[list[str]]:
    for target, group in groupby(result.target_scores, lambda score: score.target):
        scores = list(group)
        first = scores[0]
        heading = f"{target}, on {counted(first.n, 'image')} at {first.width}×{first.height}"
        if first.model_labelled:
            heading += ", model-labelled: its own clean predictions stand in for labels"
        yield [heading, *map(_score_line, scores)]


def _score_line(score: Score) -> str:
    measure = "agreement" if score.model_labelled else "accuracy"
    line = f"  {_VERSIONS[score.images]:12}  {measure} {percent(score.accuracy):>5}%"
    if score.no_answers:
        line += f"  no answer on {score.no_answers:,}"
    if score.images == "clean":
        return line
    if not score.n_correct:
        return f"{line}  no success rate, since no clean image is right"
    success = "targeted success" if score.targeted else "success"
    return (
        f"{line}  {success} {percent(score.success_rate):>5}% (95% "
        f"interval {interval(score.success_low, score.success_high)}, n = {score.n_correct:,})"
    )


def _verdict(result: Findings) -> str:
    norm = result.budget.norm
    limit = f"{threat_of(norm).label} {stated(result.budget.levels / 255, norm)}"
    total = counted(len(result.checks), "image")
    if result.passed:
        text = f"PASSED: {total} within {limit}"
        if unchanged := result.counts[Status.UNCHANGED]:
            text += f", {unchanged:,} unchanged"
    else:
        failed = sum(not check.status.passes for check in result.checks)
        text = f"FAILED: {failed:,} of {total} cannot be confirmed to be within {limit}"
    if distances := [check.size for check in result.checks if check.compared]:
        return f"{text}. The largest change is {budget(max(distances), norm)}."
    return f"{text}."
