"""What an audit knows beforehand that it cannot try, though the target would allow it."""

from collections.abc import Iterator

from spillover.auditing.access import Access
from spillover.auditing.record import PLAIN_MODULE, Gap


def foreseen_gaps(name: str, access: Access, queries: int, usual_queries: int) -> Iterator[Gap]:
    """`queries` is 0 if no query attack will run."""
    if access.random:
        yield Gap(
            cause=f"{name} gives random answers, which mislead these attacks.",
            remedy="Audit it with the randomness turned off.",
        )
    elif access.masked:
        yield Gap(
            cause=f"The gradients of {name} are dead or masked, so they mislead the attacks.",
            remedy=PLAIN_MODULE,
        )
    elif access.partial:
        yield Gap(
            cause=f"Part of {name} changes its answer but gives no gradients, so attacks miss it.",
            remedy="Audit it in float32, with no part quantised, detached or under torch.no_grad.",
        )
    if access.gradients:
        return
    if access.weights:
        yield Gap(
            cause=f"{name} holds its weights but gives no gradients, so no white-box attack ran.",
            remedy="Audit the same weights as a torch module that gives gradients.",
        )
    elif not access.scores:
        yield Gap(
            cause=f"{name} gives only labels, and no attack here can query for labels.",
            remedy="Have it return scores, or audit it as a torch module.",
        )
    elif not queries:
        yield Gap(
            cause=f"{name} gives only scores, and no query attack here works in this norm.",
            remedy="Use L∞ budgets, or audit it as a torch module.",
        )
    elif queries < usual_queries:
        yield Gap(
            cause=f"{name} gives only scores, and {queries:,} queries an image are too few.",
            remedy=f"Give --queries {usual_queries} or more.",
        )
