"""The one number that a gate of your own needs."""

from spillover.analysis.results import Results
from spillover.support.errors import InputError


def exposure(results: Results) -> float:
    """The highest worst-case success on the undefended target, over the budgets.

    An inconclusive audit raises `InputError`, since any number might pass the caller's own gate.
    """
    verdict = results.verdict
    if verdict.doubt:
        state = "is inconclusive" if verdict.worst else "was not measured"
        raise InputError(f"The exposure {state}. {verdict.doubt}")
    return float(verdict.worst.success_rate)
