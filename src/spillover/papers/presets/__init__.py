"""Study files that ship with Spillover."""

from pathlib import Path

FOLDER = Path(__file__).parent
