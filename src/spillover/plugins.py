"""Objects from the user's own Python files, named as `file.py:name`."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import cloudpickle

from spillover.errors import InputError, describe, unknown
from spillover.randomness import private_global_state

_SPEC = re.compile(r"(?P<path>.+\.py)(:(?P<name>\w+))?")


@dataclass(frozen=True)
class Plugin:
    """Holds the file's text, so that an edit during a run cannot mix two versions in one result."""

    path: Path
    name: str
    source: bytes = field(repr=False)

    @classmethod
    def parse(cls, spec: str) -> Self | None:
        """The plug-in that `spec` names, or None if it is not of the form `file.py:name`."""
        if not (match := _SPEC.fullmatch(spec)):
            return None
        if not match["name"]:
            raise InputError(f"Name the object to take from {spec}, as in {spec}:my_name.")
        path = Path(match["path"]).expanduser().absolute()
        try:
            return cls(path, match["name"], path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error

    def load(self, *, keep_module: bool = False) -> Any:
        """Run the file and return the object. A kept module is never freed."""
        module = ModuleType(f"spillover_plugin_{self.path.stem}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module
        try:
            with private_global_state(), _own_neighbours(self.path.parent):
                exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.path} failed to load ({describe(error)}). Fix it.") from error
        finally:
            if keep_module:
                cloudpickle.register_pickle_by_value(module)
            else:
                del sys.modules[module.__name__]
        if not hasattr(module, self.name):
            names = [name for name in vars(module) if not name.startswith("_")]
            raise unknown("name", self.name, names, f"It is not defined in {self.path}.")
        return getattr(module, self.name)


@contextmanager
def _own_neighbours(folder: Path) -> Iterator[None]:
    """Let a file import those beside it, and keep them from another file's of the same names."""
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        new = {name: sys.modules[name] for name in sys.modules.keys() - before}
        local = {name for name, module in new.items() if _is_directly_in(folder, module)}
        for name in (name for name in new if name.partition(".")[0] in local):
            del sys.modules[name]
        sys.path.remove(str(folder))
        # Last on the path from now on, for imports that wait until the model is called.
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def _is_directly_in(folder: Path, module: ModuleType) -> bool:
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if spec is None or "." in spec.name:
        return False
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).parent == folder for place in places)
