"""Study files that ship with Spillover."""

from pathlib import Path

PRESETS = Path(__file__).parent


def preset_summaries() -> dict[str, str]:
    """Each preset's name and its opening comment."""
    return {
        file.stem: file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for file in sorted(PRESETS.glob("*.toml"))
    }
