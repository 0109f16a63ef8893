"""The modules that a plug-in imports from its own folder."""

import sys
from pathlib import Path

from spillover.support.errors import InputError
from spillover.support.user_code.files import LIBRARY_FOLDERS

_imported_before: dict[Path, set[str]] = {}
"""By each plug-in's folder."""


def allow_neighbours(folder: Path) -> None:
    """Put the folder first on the path. Python keeps one module to a name, so none may clash."""
    for name, home, file in _neighbours():
        if home != folder and (twin := folder / file.relative_to(home)).exists() and twin != file:
            raise InputError(
                f"{file} and {twin} are both imported as {name}, and Python can hold only one. "
                "Rename one, or run a command for each folder."
            )
    _imported_before.setdefault(folder, set(sys.modules))
    sys.path[:] = dict.fromkeys([str(folder), *sys.path])


def forget_neighbours() -> None:
    """So that a later study in this process sees their edits, or another folder's."""
    for name, _, _ in _neighbours():
        sys.modules.pop(name, None)
    _imported_before.clear()


def _neighbours() -> list[tuple[str, Path, Path]]:
    """The name, plug-in's folder and file of each."""
    return [
        (name, folder, Path(file))
        for folder, earlier in _imported_before.items()
        for name in sys.modules.keys() - earlier
        if (file := getattr(sys.modules[name], "__dict__", {}).get("__file__"))
        and Path(file).is_relative_to(folder)
        and not file.startswith(LIBRARY_FOLDERS)
        and not name.startswith("spillover_plugin_")
    ]
