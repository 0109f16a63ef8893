"""What the models in single files share: their settings, and a hash of their content."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, cast
from weakref import WeakValueDictionary

import xxhash

from spillover.sources.interface import Conventions, Model, Source
from spillover.support.errors import InputError
from spillover.support.specs import configure, split_settings

_Stamp = tuple[int, int, int] | None
_Loaded = TypeVar("_Loaded")

_in_use: WeakValueDictionary[str, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class FileSource(Source):
    spec: str
    path: Path
    settings: Any
    trusted: bool
    digest: str = ""
    stamps: tuple[tuple[Path, _Stamp], ...] = ()
    """While its files keep these, they need not be hashed again."""

    endings: ClassVar[tuple[str, ...]]
    defaults: ClassVar[Any]

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        name, settings = split_settings(spec)
        path = Path(name).expanduser().absolute()
        if path.suffix.lower() not in cls.endings or name.startswith("hf:"):
            return None
        return cls(spec, path, configure(cls.defaults, settings, spec), trust_pickle)._hashed()

    @abstractmethod
    def _read(self) -> Model: ...

    @abstractmethod
    def _usual_scalings(self) -> tuple[str, Iterable[str]]:
        """How to spell its default, and the others that it might expect."""

    def _files_beside(self, content: bytes) -> Iterable[str]:
        return ()

    def _shared(self, load: Callable[[Path], _Loaded]) -> _Loaded:
        """Loading is slow, and the usual scalings of one file are all tried at once."""
        if (loaded := _in_use.get(self.digest)) is None:
            loaded = _in_use[self.digest] = load(self.path)
        return cast(_Loaded, loaded)

    def _open(self) -> Model:
        touched = any(_stamp(file) != stamp for file, stamp in self.stamps)
        if touched and self._hashed().digest != self.digest:
            raise InputError(f"{self.path} changed during the run. Run the same command again.")
        return self._read()

    def as_given(self) -> Any:
        raise InputError(f"{self.spec} is not a torch module. Name it as a target of a study.")

    def identity(self, model: Model) -> str:
        return self.digest

    def conventions(self) -> Conventions | None:
        def named(spec: str) -> Source:
            return replace(self, settings=configure(self.defaults, split_settings(spec)[1], spec))

        return Conventions.among(self.spec, self._usual_scalings(), named)

    @property
    def runs_users_code(self) -> bool:
        return self.trusted

    def _hashed(self) -> Self:
        try:
            stamps = [(self.path, _stamp(self.path))]
            content = self.path.read_bytes()
            hasher = xxhash.xxh3_128(repr(self.settings).encode())
            hasher.update(content)
            for name in self._files_beside(content):
                stamps.append((file := self.path.parent / name, _stamp(file)))
                if file.is_file():
                    hasher.update(file.read_bytes())
        except OSError as error:
            raise InputError(
                f"Cannot read {self.path}: {error.strerror}. Check the path."
            ) from error
        return replace(self, digest=hasher.hexdigest(), stamps=tuple(stamps))


def _stamp(file: Path) -> _Stamp:
    if not file.is_file():
        return None
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
