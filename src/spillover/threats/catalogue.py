"""The threats by the name of their norm."""

from spillover.support.errors import unknown
from spillover.support.registry import Registry
from spillover.threats.base import Threat

PATCH = "patch"
THREATS = Registry()
THREATS.add("linf", "threats.linf:Linf")
THREATS.add("l2", "threats.l2:L2")
THREATS.add(PATCH, "threats.patch:Patch")


def threat_of(norm: str) -> type[Threat]:
    if norm not in THREATS:
        raise unknown("norm", str(norm), THREATS)
    threat: type[Threat] = THREATS[norm]
    return threat
