"""A hash of everything that decides what a Python object does: its data and the user's code.

Installed libraries count by name. The user's functions and classes count by their compiled code
and by the values that they refer to, so an unrelated edit to the same file changes nothing.
"""

import copyreg
import io
import logging
import sys
import uuid
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch
import xxhash

from spillover.support.storage import digest
from spillover.support.user_code.files import LIBRARY_FOLDERS

_VOLATILE_ENTRIES = (".debug_pkl", "serialization_id")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)


def fingerprint(*values: Any, skip_unreadable: bool = False) -> str:
    """Equal for equal objects, in any process. One with an unreadable part is never equal."""
    walk = _Walk(skip_unreadable)
    walk.add(values)
    return walk.hasher.hexdigest()


class Snapshot:
    """Tells whether objects have changed. It keeps a copy of their tensors that are on a GPU,
    since comparing them there is much faster than fetching them to be hashed."""

    def __init__(self, *values: Any) -> None:
        kept: dict[torch.device, list[torch.Tensor]] = {}
        walk = _Walk(skip_unreadable=False, on_gpus=kept)
        walk.add(values)
        self._rest = walk.hasher.hexdigest(), list(kept)
        self._bytes = [torch.cat(tensors) for tensors in kept.values()]

    def matches(self, other: "Snapshot") -> bool:
        return self._rest == other._rest and all(map(torch.equal, self._bytes, other._bytes))


class _Walk:
    def __init__(
        self, skip_unreadable: bool, on_gpus: dict[torch.device, list[torch.Tensor]] | None = None
    ) -> None:
        self._skip_unreadable, self._on_gpus = skip_unreadable, on_gpus
        self.hasher = xxhash.xxh3_128()
        # Holding each object keeps its id from being reused.
        self._seen: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self.hasher.update(f"{value!r};".encode())
        elif type(value) in (tuple, list):
            self._add_items(value)
        elif id(value) in self._seen:
            self.add(("seen", self._seen[id(value)][0]))
        else:
            self._seen[id(value)] = len(self._seen), value
            try:
                self.add(self._contents(value))
            except Exception:
                self.add(type(value) if self._skip_unreadable else uuid.uuid4().hex)

    def _add_items(self, items: Any) -> None:
        self.add(len(items))
        for item in items:
            self.add(item)

    def _contents(self, value: Any) -> Any:
        match value:
            case torch.Tensor():
                content = value.detach().contiguous().view(-1).view(torch.uint8)
                if value.is_cuda and self._on_gpus is not None:
                    self._on_gpus.setdefault(value.device, []).append(content)
                    return value.dtype, tuple(value.shape), value.device
                self.hasher.update(content.cpu().numpy().data)
                return value.dtype, tuple(value.shape)
            case np.ndarray() if not value.dtype.hasobject:
                self.hasher.update(np.ascontiguousarray(value).tobytes())
                return str(value.dtype), value.shape
            case torch.jit.ScriptModule():
                return _scripted(value)
            case torch.nn.Module():
                return type(value), list(_attributes(value))
            case Mapping() if type(value).__module__ in ("builtins", "collections"):
                return list(value.items())
            case set() | frozenset():
                return sorted(fingerprint(item) for item in value)
            case MethodType():
                return value.__func__, value.__self__
            case staticmethod() | classmethod():
                return value.__func__
            case property():
                return value.fget
            case logging.Logger():
                return None
            case CodeType():
                return value.co_code, value.co_consts, value.co_names
            case FunctionType() | type() | ModuleType():
                return _definition(value)
        reduce = copyreg.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return recipe, getattr(value, "__wrapped__", None)
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _scripted(module: torch.jit.ScriptModule) -> Any:
    """Its saved form, less the entries that differ between two saves or loads of one module."""
    saved = io.BytesIO()
    torch.jit.save(module, saved)
    with ZipFile(saved) as archive:
        names = [name for name in archive.namelist() if not name.endswith(_VOLATILE_ENTRIES)]
        return [digest(archive.read(name)) for name in sorted(names)]


def _attributes(module: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    for name, value in vars(module).items():
        # Copies always run in eval mode, and empty tables of hooks are most of a module.
        if name != "training" and not (isinstance(value, dict | set) and not value):
            # Hooks are keyed by a count that runs through the whole process.
            yield (
                name,
                list(value.values()) if "_hooks" in name and isinstance(value, dict) else value,
            )


def _definition(value: FunctionType | type | ModuleType) -> Any:
    if isinstance(value, FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        if value.__code__.co_filename.startswith((*LIBRARY_FOLDERS, "<frozen")):
            # A library's decorator may wrap the user's function.
            return value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)
        names = sorted(_names_used(value.__code__) & value.__globals__.keys())
        used = [(name, value.__globals__[name]) for name in names if not name.startswith("__")]
        return value.__code__, value.__defaults__, value.__kwdefaults__, closure, used
    home = value.__name__ if isinstance(value, ModuleType) else value.__module__
    if _is_library(home):
        return home, value.__name__
    members = [
        (name, member)
        for name, member in vars(value).items()
        if not name.startswith(("__", "_abc_")) or name in ("__call__", "__init__")
    ]
    return getattr(value, "__bases__", ()), members


def _names_used(code: CodeType) -> set[str]:
    inner = (_names_used(item) for item in code.co_consts if isinstance(item, CodeType))
    return set(code.co_names).union(*inner)


def _is_library(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names:
        return True
    return str(getattr(sys.modules.get(package), "__file__", "")).startswith(LIBRARY_FOLDERS)
