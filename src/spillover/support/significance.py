"""Telling a real lead from chance, when two readings of a model are tried on the same images."""

from scipy.special import bdtr


def leads(wins: int, losses: int, level: float) -> bool:
    """McNemar's exact test, one-sided, on the images that only one of the two gets right."""
    return bool(bdtr(losses, wins + losses, 0.5) <= level)
