"""Objects from the user's own Python files, named as `file.py:name`."""

import re
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import cloudpickle

from spillover.support.errors import InputError, describe, unknown
from spillover.support.randomness import private_global_state
from spillover.support.user_code.neighbours import allow_neighbours

_SPEC = re.compile(r"(?P<path>.+\.py)(:(?P<name>\w+))?")
# Loading changes `sys.path` and `sys.modules`, which all threads share.
_loading = threading.RLock()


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
        with _loading:
            allow_neighbours(self.path.parent)
        try:
            with _loading, private_global_state():
                sys.modules[module.__name__] = module
                exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.path} failed to load ({describe(error)}). Fix it.") from error
        finally:
            if keep_module:
                cloudpickle.register_pickle_by_value(module)
            else:
                sys.modules.pop(module.__name__, None)
        if not hasattr(module, self.name):
            names = [name for name in vars(module) if not name.startswith("_")]
            raise unknown("name", self.name, names, f"It is not defined in {self.path}.")
        return getattr(module, self.name)
