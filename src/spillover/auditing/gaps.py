"""What an audit knows beforehand that it cannot try, though the target would allow it."""

from collections.abc import Iterator

from spillover.auditing.access import Access
from spillover.auditing.record import PLAIN_MODULE, Gap


def foreseen_gaps(
    name: str, access: Access, queries: int, usual_queries: int, universal: bool
) -> Iterator[Gap]:
    if access.random and not access.gradients:
        yield Gap(
            cause=f"{name} gives random answers, which mislead these attacks.",
            remedy="Audit it as a torch module, or with the randomness turned off.",
        )
    elif access.gradients == "masked":
        yield Gap(
            cause=f"The gradients of {name} are dead or masked, so they mislead the attacks.",
            remedy=PLAIN_MODULE,
        )
    elif access.gradients == "partial":
        yield Gap(
            cause=f"Part of {name} changes its answer but gives no gradients, so attacks miss it.",
            remedy="Audit it with every step in torch, and no thresholds or lookup tables.",
        )
    if access.gradients:
        return
    if access.weights:
        yield Gap(
            cause=f"{name} holds its weights but gives no gradients ({access.why_no_gradients}), "
            "so no white-box attack ran.",
            remedy="Audit the same weights as a torch module that gives gradients.",
        )
    elif universal:
        yield Gap(
            cause=f"{name} gives no gradients, so a universal change could only be transferred.",
            remedy="Audit it as a torch module, or without --universal.",
        )
    elif not access.scores:
        yield Gap(
            cause=f"{name} gives only labels, and a few queries for them prove nothing.",
            remedy="Have it return scores, or audit it as a torch module.",
        )
    elif queries < usual_queries:
        yield Gap(
            cause=f"{name} gives only scores, and {queries:,} queries an image are too few.",
            remedy=f"Give --queries {usual_queries} or more.",
        )


def attacked_by_class(name: str) -> Gap:
    return Gap(
        cause=f"The attacks on {name} aimed at another class, though any other image would do.",
        remedy="Audit it without --universal, and with no attack that has +ask.",
    )
