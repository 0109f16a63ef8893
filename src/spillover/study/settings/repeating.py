"""The studies that a run's manifest records."""

from pathlib import Path
from typing import Any

from spillover.support.errors import InputError


def recorded_studies(file: Path) -> list[dict[str, Any]]:
    """The settings of each command, in order. Their paths are as typed: from the working folder."""
    # It imports pandas, which a mistyped option should not wait for.
    from spillover.study.store.folder import RunFolder

    manifest = RunFolder(file.parent).read_manifest(file)
    if not manifest.studies:
        kind = "does not record its settings" if manifest.is_plain else f"is of {manifest.purpose}"
        raise InputError(f"{file} {kind}. Repeat it with: {'; '.join(manifest.commands)}")
    for fields in manifest.studies:
        if "trust_pickle" in fields or "scheduler" in fields:
            raise InputError(f"{file} cannot trust pickles or choose a cluster for you.")
    return manifest.studies


def check_whole(fields: dict[str, Any], file: Path) -> None:
    objects = [field for field in ("data", "train") if fields.get(field, "") is None]
    for field in ("surrogates", "targets", "attacks", "defences", "measures"):
        if isinstance(named := fields.get(field), dict):
            objects += [name for name, spec in named.items() if spec is None]
    if objects:
        raise InputError(
            f"The run of {file} was given Python objects ({', '.join(objects)}), which it cannot "
            "hold. Run its program again, or give options that name others in their place."
        )
