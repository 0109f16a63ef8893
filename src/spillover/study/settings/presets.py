"""Study files that go by a name."""

from pathlib import Path

from spillover.support.registry import PRESETS


def preset_files() -> dict[str, Path]:
    return {
        file.stem: file for folder in PRESETS.values() for file in sorted(folder.glob("*.toml"))
    }


def preset_summaries() -> dict[str, str]:
    """Each preset's name and its opening comment."""
    return {
        name: file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for name, file in preset_files().items()
    }
