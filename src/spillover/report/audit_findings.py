"""What an audit shows, in plain words for the target's owner."""

from collections.abc import Iterator
from typing import Any

from spillover.report.audit import ANY, AWARE, QUERIES, TRANSFER, UNAWARE, WHITE_BOX
from spillover.report.findings import margin
from spillover.report.focus import Focus, highest, where
from spillover.report.layout import Finding
from spillover.report.wording import NORMS, budget, interval, listed, percent, points
from spillover.study.manifest import NOISE, AuditRecord

_LOWER_BOUND = "These rates are a lower bound, and never proof of robustness."
_MOST_NAMES = 8


def finding(focus: Focus, audit: AuditRecord) -> Finding:
    worst = highest(where(focus.results.exposure, attacker=ANY), "success_rate")
    if worst is None:
        cause = "It has no attacked image that it got right when clean."
        gate = ["The gate cannot pass."] * (audit.fail_above is not None)
        headline = f"The exposure of {audit.target} was not measured"
        return Finding(headline, [" ".join([cause, *gate])])
    paragraphs = [
        [*_gate(audit, worst)],
        [*_exposure(focus)],
        [*_attackers(focus, worst), *_noise(focus, worst)],
        [*_mitigations(focus)],
        [_LOWER_BOUND, *["Not tested:"] * bool(audit.untested)],
    ]
    return Finding(
        f"{audit.target} can be fooled on {percent(worst.success_rate)}% of the images that it "
        f"gets right, {focus.at(worst.eps)}",
        [" ".join(sentences) for sentences in paragraphs if sentences],
        audit.untested,
    )


def aware_budget(focus: Focus) -> float:
    """The budget at which mitigations met an aware attacker, or else the largest."""
    rows = focus.results.mitigations
    return float(max(where(rows, attacker=AWARE).eps, default=rows.eps.max()))


def _gate(audit: AuditRecord, worst: Any) -> Iterator[str]:
    if audit.fail_above is None:
        return
    fails = worst.success_rate > audit.fail_above
    yield (
        f"The gate {'fails' if fails else 'passes'}: the exposure of "
        f"{percent(worst.success_rate)}% is {'above' if fails else 'within'} the limit of "
        f"{100 * audit.fail_above:g}%."
    )
    if worst.success_low <= audit.fail_above < worst.success_high:
        yield "The limit lies inside the 95% interval, so other images could change that result."


def _exposure(focus: Focus) -> Iterator[str]:
    manifest = focus.manifest
    rows = list(
        where(focus.results.exposure, attacker=ANY).dropna(subset="success_rate").itertuples()
    )
    rates = [
        f"{percent(row.success_rate)}% {focus.at(row.eps)} "
        f"({interval(row.success_low, row.success_high)}%)"
        for row in rows
    ]
    yield (
        f"When clean, it gets {rows[-1].n_correct:,} of {rows[-1].n:,} images right. Its exposure, "
        "the share of those that some attack or control fools (with a 95% interval), is "
        f"{listed(rates, _MOST_NAMES)}."
    )
    meaning = "is the most that any pixel may change"
    if manifest.norm != "linf":
        meaning = f"bounds the {NORMS[manifest.norm]} length of the change"
    yield "ε {}, in images of {} × {} pixels.".format(meaning, *manifest.size)


def _attackers(focus: Focus, worst: Any) -> Iterator[str]:
    queries = max(focus.outcomes.queries.values(), default=0)
    access = {
        TRANSFER: "with no access to the model, by attacking another one",
        QUERIES: f"by asking for its scores up to {queries:,} times an image",
        WHITE_BOX: "with its weights",
    }
    rows = where(focus.results.exposure, eps=worst.eps)
    reached = [
        f"{percent(row.success_rate)}% {access[row.attacker]}"
        for row in rows[rows.attacker.isin(list(access))].itertuples()
    ]
    yield f"At ε = {budget(worst.eps, focus.manifest.norm)}, an attacker gets {'; '.join(reached)}."


def _noise(focus: Focus, worst: Any) -> Iterator[str]:
    noise = highest(where(focus.results.exposure, eps=worst.eps, attacker=NOISE), "success_rate")
    if noise and worst.success_rate:
        yield (
            f"Plain noise of the same size gets {percent(noise.success_rate)}%, which explains "
            f"{explained(noise.success_rate, worst.success_rate):.0%} of the exposure: "
            f"{margin(worst, 'the attacker')}."
        )


def explained(noise: float, exposure: float) -> float:
    return noise / exposure if exposure else float("nan")


def _mitigations(focus: Focus) -> Iterator[str]:
    if focus.results.mitigations.empty:
        return
    eps = aware_budget(focus)
    rows = where(focus.results.mitigations, eps=eps)
    for attacker, words in [
        (UNAWARE, f"Against an attacker who is unaware of the mitigation, {focus.at(eps)},"),
        (AWARE, "Against one who knows of it,"),
    ]:
        tried = where(rows, attacker=attacker)
        helpful = where(tried, verdict="higher")
        if tried.empty:
            yield f"No mitigation was tested against an {attacker} attacker."
        elif best := highest(helpful, "adversarial_accuracy"):
            count = f"{len(helpful)} of {len(tried)} measurably help{'s' * (len(helpful) == 1)}"
            yield (
                f"{words} {count}. Behind {best.defence}{', the best,' * (len(helpful) > 1)} "
                f"accuracy under attack rises from {percent(best.undefended_accuracy)}% to "
                f"{percent(best.adversarial_accuracy)}%, and clean accuracy changes by "
                f"{points(best.clean_change)} points."
            )
        else:
            yield f"{words} no mitigation measurably helps ({len(tried)} tried)."
