"""Fetching files into the cache folder. A file is kept only if it has the expected hash."""

import shutil
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.request import urlopen

from spillover.support.errors import InputError, describe
from spillover.support.progress import Advance, unwatched
from spillover.support.storage import make_in_cache

_PATIENCE_SECONDS = 60
_BLOCK_BYTES = 1 << 18
_fetching = ContextVar("fetching", default=False)


@dataclass(frozen=True)
class Download:
    title: str
    """What messages call it. They never show the address, since a mirror's may hold a key."""
    address: str
    sha256: str
    most_bytes: int
    fix: str
    retries: int = 0

    def save(self, file: Path, advance: Advance = unwatched) -> None:
        """Fetch it, unless `file` has the right hash already."""
        # It brings `requests`, which a run on local files should not wait for.
        import pooch

        make_in_cache(file.parent)
        pooch.get_logger().addFilter(_is_for_others)
        known = {file.name: self.sha256}
        store = pooch.Pooch(file.parent, "", known, {file.name: self.address}, self.retries)

        def transfer(address: str, partial: str, _store: object) -> None:
            # Made anew, since only its owner could read a temporary file in a shared cache.
            Path(partial).unlink()
            with Path(partial).open("xb") as opened:
                sink = _Sink(opened, self.most_bytes, advance)
                if address.lower().startswith(("file:", "ftp:")):
                    with urlopen(address, timeout=_PATIENCE_SECONDS) as source:
                        shutil.copyfileobj(source, sink)
                else:
                    get = pooch.HTTPDownloader(chunk_size=_BLOCK_BYTES, timeout=_PATIENCE_SECONDS)
                    get(address, sink, None)

        token = _fetching.set(True)
        try:
            store.fetch(file.name, downloader=transfer)
        except OSError as error:
            raise InputError(
                f"{self.title} cannot be downloaded ({_cause(error)}). {self.fix}"
            ) from error
        except ValueError as error:
            raise InputError(
                f"The download of {self.title} has the wrong checksum, so it was discarded. "
                f"{self.fix}"
            ) from error
        finally:
            _fetching.reset(token)


@dataclass(frozen=True)
class _Sink:
    """Stops a server that would fill the disk before the hash is checked."""

    file: IO[bytes]
    most_bytes: int
    advance: Advance

    def write(self, block: bytes) -> None:
        if self.file.tell() + len(block) > self.most_bytes:
            raise ValueError("The file is too long.")
        self.advance(self.file.write(block))

    def flush(self) -> None:
        pass


def _is_for_others(_record: Any) -> bool:
    return not _fetching.get()


def _cause(error: BaseException) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP status {response.status_code}"
    if isinstance(error, ValueError):
        return "the address is not a URL"
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return describe(error)
