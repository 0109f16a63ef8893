"""What a run shows, in plain words."""

from collections.abc import Iterator
from typing import Any

from spillover.analysis.statistics import ALPHA, INCONCLUSIVE
from spillover.report.document import Finding
from spillover.report.run import ReportedRun, highest, where
from spillover.study.store.manifest import NO_DEFENCE, NOISE, shuffled
from spillover.support.wording import interval, listed, percent, points, signed_interval

_NOT_PROOF = (
    "A low rate shows only that these attacks failed. It is not proof of robustness: another "
    "surrogate, a stronger attack or access to the target may succeed."
)


def finding(run: ReportedRun) -> Finding:
    if not run.outcomes.attacks:
        return Finding("No attack was scored", ["This run says nothing about robustness."])
    if run.strongest is None:
        cause = "No black-box target has an attacked image that it got right when clean."
        return Finding("Transfer was not measured", [cause, *_white_box(run), _NOT_PROOF])
    paragraphs = [
        [*_strongest(run), *_white_box(run)],
        [*_against_controls(run)],
        [*_against_runner_up(run)],
        [*_across_targets(run)],
        [*_best_defence(run)],
        [_NOT_PROOF],
    ]
    return Finding(_headline(run), [" ".join(sentences) for sentences in paragraphs if sentences])


def _headline(run: ReportedRun) -> str:
    rate = f"{percent(run.strongest.success_rate)}%"
    noise, control = _comparison(run, NOISE), _mean_of(run, NOISE)
    if noise is None or control is None:
        return f"The strongest attack succeeds on {rate} of images, with no noise control"
    rates = f"{rate} success against {percent(control.success_rate)}% for noise"
    if noise.verdict == "higher":
        return f"The attack carries over, with {rates}"
    if len(_targets_beyond_noise(run)):
        return f"The attack carries over to some targets only; overall, it has {rates}"
    if noise.verdict == "lower":
        return f"The attack does worse than its control, with {rates}"
    return f"Inconclusive: {rates}, which could be chance"


def _strongest(run: ReportedRun) -> Iterator[str]:
    best, names = run.strongest, list(run.targets.target)
    source = f" on {best.surrogate}" if best.surrogate else ""
    victims = names[0] if len(names) == 1 else f"{len(names)} black-box targets"
    fooled = f"fooled {victims}"
    if run.manifest.targeted:
        fooled = f"steered {victims} to the attacker's class"
    share = "it" if len(names) == 1 else "each"
    yield (
        f"Images crafted{source} with {best.attack} {run.at(best.eps, best.defence)} {fooled} "
        f"on {'' if len(names) == 1 else 'an average of '}{percent(best.success_rate)}% of the "
        f"images that {share} got right when clean (95% interval "
        f"{interval(best.success_low, best.success_high)}%, n = {best.n_correct:,})."
    )
    if (tried := len(where(run.means, kind="attack"))) > 1:
        yield f"That is the highest rate of the {tried} tried."


def _white_box(run: ReportedRun) -> Iterator[str]:
    rows = run.white_box
    if run.strongest is not None:
        rows = where(rows, **run.attack._asdict())
    if row := highest(rows, "success_rate"):
        yield f"White-box, {row.attack} reached {percent(row.success_rate)}% on {row.target}."


def _against_controls(run: ReportedRun) -> Iterator[str]:
    for control, words in [
        (NOISE, "Random noise of the same size"),
        (shuffled(run.attack.attack), "The same perturbations, moved to other images,"),
    ]:
        rate = _mean_of(run, control)
        if rate and (row := _comparison(run, control)):
            yield f"{words} reached {percent(rate.success_rate)}%: {margin(row, 'the attack')}."


def _against_runner_up(run: ReportedRun) -> Iterator[str]:
    best = run.strongest
    rivals = where(run.means, surrogate=best.surrogate, eps=best.eps, kind="attack")
    second = highest(rivals[rivals.attack != best.attack], "success_rate")
    if second and (row := _comparison(run, second.attack)):
        rate = percent(second.success_rate)
        yield f"The next attack, {second.attack}, reached {rate}%: {margin(row, best.attack)}."


def _across_targets(run: ReportedRun) -> Iterator[str]:
    if len(run.targets) < 2:
        return
    most, *_, least = run.targets.itertuples()
    if most.success_rate > least.success_rate:
        yield (
            f"Success ranged from {percent(least.success_rate)}% on {least.target} to "
            f"{percent(most.success_rate)}% on {most.target}."
        )
    tests = where(run.results.target_comparisons, **run.attack._asdict(), against=NOISE)
    if len(tests):
        beyond = len(_targets_beyond_noise(run))
        yield f"The attack measurably beat noise on {beyond} of the {len(tests)} targets."
    if unclear := list(where(tests, verdict=INCONCLUSIVE).target):
        yield f"The comparison is inconclusive on {listed(unclear)}."


def _best_defence(run: ReportedRun) -> Iterator[str]:
    ranked = where(run.results.defence_means, eps=run.eps)
    best = highest(ranked[ranked.defence != NO_DEFENCE], "adversarial_accuracy")
    undefended = highest(where(ranked, defence=NO_DEFENCE), "adversarial_accuracy")
    if best and undefended:
        name = f"the best defence, {best.defence}" if len(ranked) > 2 else best.defence
        yield (
            f"Behind {name}, {percent(best.adversarial_accuracy)}% of all images were classified "
            "right under every attack, against "
            f"{percent(undefended.adversarial_accuracy)}% with no defence: "
            f"{margin(best, 'the defence')}. Clean accuracy changed by "
            f"{points(-best.clean_cost)} points."
        )
        if run.outcomes.through:
            yield "That covers only the attacks that every defence faced."
        else:
            yield "The attacks were not adapted to the defence."


def margin(row: Any, subject: str) -> str:
    size = f"{points(row.difference)} points; 95% interval {signed_interval(row.low, row.high)}"
    if row.verdict != INCONCLUSIVE:
        return f"{subject} is measurably {'ahead' if row.difference > 0 else 'behind'} ({size})"
    corrected = " once the number of comparisons is allowed for" if row.p_value < ALPHA else ""
    return f"the difference is inconclusive{corrected} ({size})"


def _mean_of(run: ReportedRun, control: str) -> Any:
    means = where(run.means, surrogate=run.attack.surrogate, eps=run.eps, attack=control)
    return highest(means, "success_rate")


def _comparison(run: ReportedRun, other: str) -> Any:
    return run.compared.get((run.attack, other))


def _targets_beyond_noise(run: ReportedRun) -> Any:
    tests = where(run.results.target_comparisons, **run.attack._asdict())
    return where(tests, against=NOISE, verdict="higher")
