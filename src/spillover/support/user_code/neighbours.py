"""The modules that a plug-in imports from its own folder.

Two versions of a project have modules of the same names, and Python keeps one module to a name. So
each folder's are put away when another plug-in is loaded, and brought back for its next load.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from spillover.support.user_code.files import LIBRARY_FOLDERS


@dataclass
class _Home:
    folder: Path
    paths: list[str] = field(default_factory=list)
    """What its plug-ins put on `sys.path`."""
    modules: dict[str, ModuleType] = field(default_factory=dict)
    since: int = field(default_factory=time.time_ns)
    others: set[str] | None = None
    """While its modules are out, the names that were there before."""

    def put_away(self) -> None:
        if self.others is not None:
            new = {name: sys.modules[name] for name in sys.modules.keys() - self.others}
            own = {name for name, module in new.items() if self._holds(module)}
            self.modules = {n: sys.modules.pop(n) for n in new if n.partition(".")[0] in own}
            self.others = None

    def bring_back(self) -> None:
        files = [getattr(module, "__file__", None) for module in self.modules.values()]
        if any(_changed_since(self.since, Path(file)) for file in files if file):
            self.modules, self.since = {}, time.time_ns()
        self.others = set(sys.modules)
        sys.modules.update({n: m for n, m in self.modules.items() if n not in self.others})

    def _holds(self, module: ModuleType) -> bool:
        return any(
            place.is_relative_to(self.folder) and not str(place).startswith(LIBRARY_FOLDERS)
            for place in _places(module)
        )


def _places(module: ModuleType) -> list[Path]:
    """A module's file, or the folders of a package that has none."""
    attributes = getattr(module, "__dict__", {})
    file, spec = attributes.get("__file__"), attributes.get("__spec__")
    found = [file] if file else getattr(spec, "submodule_search_locations", None) or ()
    return [Path(place) for place in found]


def _changed_since(moment: int, file: Path) -> bool:
    return not file.exists() or max(file.stat().st_ctime_ns, file.stat().st_mtime_ns) > moment


_homes: dict[Path, _Home] = {}


@contextmanager
def own_neighbours(folder: Path) -> Iterator[None]:
    """Load a plug-in with its folder first on the path; afterwards it is last but for others'."""
    for other in _homes.values():
        other.put_away()
    home = _homes.setdefault(folder, _Home(folder))
    home.bring_back()
    added = [path for each in _homes.values() for path in each.paths]
    usual = [path for path in sys.path if path not in added]
    sys.path[:] = [str(folder), *home.paths, *usual]
    try:
        yield
    finally:
        home.paths = [path for path in dict.fromkeys(sys.path) if path not in usual]
        sys.path[:] = dict.fromkeys([*usual, *home.paths, *added])
