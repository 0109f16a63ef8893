"""What an audit shows, in plain words for the target's owner."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from spillover.auditing.exposure import ANY, AWARE, QUERIES, TRANSFER, UNAWARE, WHITE_BOX
from spillover.auditing.record import AuditRecord, audit_of
from spillover.auditing.verdict import Verdict
from spillover.report.document import Finding
from spillover.report.findings import margin
from spillover.report.run import ReportedRun, highest, where
from spillover.study.store.manifest import NOISE
from spillover.support.wording import counted, interval, listed, percent, points, signed_interval
from spillover.threats.budgets import budget, stated
from spillover.threats.catalogue import threat_of

_LOWER_BOUND = "These rates are a lower bound, and never proof of robustness."
_MOST_NAMES = 8


def finding(run: ReportedRun, audit: AuditRecord) -> Finding:
    verdict = run.results.verdict
    if (worst := verdict.worst) is None:
        return Finding(headline(run), [" ".join(_gate(audit, verdict)) or _LOWER_BOUND])
    paragraphs = [
        [*_gate(audit, verdict), *_against_baseline(run, audit)],
        [*_exposure(run)],
        [*_attackers(run, worst), *_noise(run, worst)],
        [*audit.remarks, *_thoroughness(run)],
        [*_mitigations(run)],
        [_LOWER_BOUND, "Not tested:"] if not_tested(run) else [_LOWER_BOUND],
    ]
    texts = [" ".join(sentences) for sentences in paragraphs if sentences]
    return Finding(headline(run), texts, not_tested(run))


def headline(run: ReportedRun) -> str:
    """The exposure, after the cause and the remedy of any doubt about it."""
    audit, verdict = audit_of(run.manifest), run.results.verdict
    assert audit is not None
    if (worst := verdict.worst) is None:
        return f"Inconclusive: {verdict.doubt} Its exposure was not measured"
    at_least = "at least " if verdict.gaps and worst.success_rate < 1 else ""
    exposure = (
        f"{audit.target} can be fooled on {at_least}{percent(worst.success_rate)}% of the images "
        f"that it gets right, {run.at(worst.eps)}"
    )
    if noise := _noise_at(run, worst.eps):
        exposure += f", against {percent(noise.success_rate)}% for noise"
    if verdict.doubt is None:
        return exposure
    if verdict.gate == "fail":
        return f"{exposure}. {verdict.doubt}".removesuffix(".")
    return f"Inconclusive: {verdict.doubt} So far, {exposure}"


def not_tested(run: ReportedRun) -> list[str]:
    gaps = [f"All that the target allows. {gap}" for gap in run.results.verdict.gaps]
    return [*gaps, *run.manifest.attached("audit").untested]


def aware_budget(run: ReportedRun) -> float:
    """The budget at which mitigations met an aware attacker, or else the largest."""
    rows = run.results.mitigations
    return float(max(where(rows, attacker=AWARE).eps, default=rows.eps.max()))


def _gate(audit: AuditRecord, verdict: Verdict) -> Iterator[str]:
    if audit.fail_above is None:
        return
    limit = f"the limit of {100 * audit.fail_above:g}%"
    if verdict.gate == "inconclusive" and (verdict.gaps or verdict.undecided):
        yield f"The gate cannot pass. This audit does not show that the exposure is within {limit}."
        return
    exposure = f"the exposure of {percent(verdict.worst.success_rate)}%"
    if verdict.worst.success_rate > audit.fail_above:
        yield f"The gate fails: {exposure} is above {limit}."
        if verdict.undecided:
            yield "The limit lies inside the 95% interval, so other images could change that."
    elif verdict.gate == "pass":
        yield f"The gate passes: {exposure} and its whole 95% interval are within {limit}."
        if audit.scores_only:
            yield "That holds for an attacker who can ask for scores, but lacks the weights."


def _against_baseline(run: ReportedRun, audit: AuditRecord) -> Iterator[str]:
    verdict, rows = run.results.verdict, run.results.baseline.dropna(subset="difference")
    if not audit.baseline or rows.empty:
        return
    if verdict.worse:
        budgets = listed([budget(eps, run.manifest.norm) for eps in verdict.worse], _MOST_NAMES)
        where_at = f"{threat_of(run.manifest.norm).symbol} = {budgets}"
        yield f"The gate fails: it is measurably worse than its baseline at {where_at}."
    elif verdict.gate == "pass":
        yield "It is not measurably worse than its baseline."
    changes = [
        f"{points(row.difference)} {run.at(row.eps) if row.eps else 'when clean'} "
        f"({signed_interval(row.low, row.high)})"
        for row in rows.itertuples()
    ]
    yield (
        f"On the {counted(rows.n.max(), 'image')} that it shares with {audit.baseline.folder}, its "
        f"accuracy changed, in points, by {listed(changes, _MOST_NAMES)}."
    )


def _thoroughness(run: ReportedRun) -> Iterator[str]:
    if (first := run.manifest.study.get("thorough")) and first < run.manifest.data.images:
        yield (
            f"The first {first:,} images met every attack and mitigation. The others met what "
            "decides the exposure, and were not attacked anew at a larger ε once they were lost."
        )


def _exposure(run: ReportedRun) -> Iterator[str]:
    manifest = run.manifest
    rows = list(
        where(run.results.exposure, attacker=ANY).dropna(subset="success_rate").itertuples()
    )
    rates = [
        f"{percent(row.success_rate)}% {run.at(row.eps)} "
        f"({interval(row.success_low, row.success_high)}%)"
        for row in rows
    ]
    yield (
        f"When clean, it gets {rows[-1].n_correct:,} of {rows[-1].n:,} images right. Its exposure, "
        "the share of those that some attack or control fools (with a 95% interval), is "
        f"{listed(rates, _MOST_NAMES)}."
    )
    threat = threat_of(manifest.norm)
    subject = threat.symbol if threat.is_ball else f"The {threat.symbol}"
    yield "{} {}, in images of {} × {} pixels.".format(subject, threat.meaning(), *manifest.size)
    if manifest.study.get("universal"):
        yield "Each attack makes one change for all images, from other images than these."


def _attackers(run: ReportedRun, worst: Any) -> Iterator[str]:
    asking = where(pd.DataFrame(map(dict, run.manifest.sets)), eps=worst.eps).query("queries > 0")
    answers = "labels" if asking.asked.notna().all() else "scores"
    used = f" ({asking.queries_used.max():,.1f} on average)" if asking.queries_used.any() else ""
    access = {
        TRANSFER: "with no access to the model, by attacking another one",
        QUERIES: f"by asking for its {answers} up to {asking.queries.max():,} times an image{used}",
        WHITE_BOX: "with its weights",
    }
    rows = where(run.results.exposure, eps=worst.eps)
    reached = [
        f"{percent(row.success_rate)}% {access[row.attacker]}"
        for row in rows[rows.attacker.isin(list(access))].itertuples()
    ]
    yield f"At {stated(worst.eps, run.manifest.norm)}, an attacker gets {'; '.join(reached)}."


def _noise_at(run: ReportedRun, eps: float) -> Any:
    return highest(where(run.results.exposure, eps=eps, attacker=NOISE), "success_rate")


def _noise(run: ReportedRun, worst: Any) -> Iterator[str]:
    noise = _noise_at(run, worst.eps)
    if noise and worst.success_rate:
        yield (
            f"Plain noise of the same size gets {percent(noise.success_rate)}%, which explains "
            f"{explained(noise.success_rate, worst.success_rate):.0%} of the exposure: "
            f"{margin(worst, 'the attacker')}."
        )


def explained(noise: float, exposure: float) -> float:
    return noise / exposure if exposure else float("nan")


def _mitigations(run: ReportedRun) -> Iterator[str]:
    if run.results.mitigations.empty:
        return
    if run.results.verdict.gaps:
        yield "No mitigation can be said to help, since it met the same incomplete attacks."
        return
    eps = aware_budget(run)
    rows = where(run.results.mitigations, eps=eps)
    for attacker, words in [
        (UNAWARE, f"Against an attacker who is unaware of the mitigation, {run.at(eps)},"),
        (AWARE, "Against one who knows of it,"),
    ]:
        tried = where(rows, attacker=attacker)
        helpful = where(tried, verdict="higher")
        if tried.empty:
            yield f"No mitigation was tested against an {attacker} attacker."
        elif best := highest(helpful, "adversarial_accuracy"):
            helps, aside = ("helps", "") if len(helpful) == 1 else ("help", ", the best,")
            count = f"{len(helpful)} of {len(tried)} measurably {helps}"
            yield (
                f"{words} {count}. Behind {best.defence}{aside} "
                f"accuracy under attack rises from {percent(best.undefended_accuracy)}% to "
                f"{percent(best.adversarial_accuracy)}%, and clean accuracy changes by "
                f"{points(best.clean_change)} points."
            )
        else:
            yield f"{words} no mitigation measurably helps ({len(tried)} tried)."
