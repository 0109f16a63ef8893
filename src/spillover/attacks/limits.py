"""The largest attack that is run. Each limit lies far above any published setting."""

from typing import Annotated

from pydantic import Field

from spillover.support.errors import InputError

MOST_PASSES = 1_000_000
MOST_PASSES_A_STEP = 100_000
MOST_QUERIES = 1_000_000

Steps = Annotated[int, Field(ge=1, le=100_000)]
Copies = Annotated[int, Field(ge=1, le=10_000)]
HeldCopies = Annotated[int, Field(ge=1, le=1_000)]
"""Copies that are all in memory at once."""


def check_count(count: float, most: int, what: str, fix: str) -> None:
    if not 1 <= count <= most:
        raise InputError(f"The attack takes {count:,} {what}, outside 1 to {most:,}. {fix}")
