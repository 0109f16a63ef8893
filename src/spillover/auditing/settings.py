"""The study behind `spillover audit`."""

from collections.abc import Callable, Sequence
from typing import Any

from spillover.auditing.defaults import BUDGETS, MITIGATIONS, SURROGATE, TRANSFER_ATTACK
from spillover.auditing.record import AuditRecord, Baseline
from spillover.study.settings.study import Study
from spillover.support.errors import InputError


def audit_study(
    target: Any,
    data: Any,
    *,
    train: Any = None,
    surrogates: Sequence[Any] = (),
    queries: int | None = None,
    fail_above: float | None = None,
    baseline: Baseline | None = None,
    at_least: int = 0,
    begin: Callable[[Any], Any] = lambda source: source,
    **settings: Any,
) -> Study:
    """`settings` are a study's, and replace the audit's own choices.

    Without a `limit` among them, the audit uses `at_least` this many images. `begin` readies the
    target's source for the command.
    """
    # A universal audit may take its training images from the data, which only planning can tell.
    stand_in = {"train": data} if settings.get("universal") else {}
    study = checked_audit(target, data, fail_above=fail_above, **settings, **stand_in)
    # Here, so that the command line can check its options without waiting for torch.
    from spillover.auditing.planning import planned

    gate = AuditRecord(target="", fail_above=fail_above, baseline=baseline)
    return planned(study, train, surrogates, queries, gate, at_least, begin)


def checked_audit(
    target: Any, data: Any, *, fail_above: float | None = None, **settings: Any
) -> Study:
    """The target and the settings as a study, before anything is planned or loaded."""
    if fail_above is not None and not 0 <= fail_above <= 1:
        raise InputError(f"--fail-above is a rate from 0 to 1, such as 0.2, not {fail_above:g}.")
    defaults = {"eps": BUDGETS, "defences": MITIGATIONS, "attacks": [TRANSFER_ATTACK]}
    if settings.get("patch") is not None:
        del defaults["eps"]
    study = Study(data=data, surrogates=[SURROGATE], targets=target, **defaults | settings)
    if len(study.named_targets) != 1:
        raise InputError("An audit has one target. To compare several, use `spillover run`.")
    return study
