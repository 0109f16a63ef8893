"""Finished work, by job and by image.

A job is all that a result depends on but the image, and is named by the hash of that. Each unit of
work adds one file of rows to its job's folder. Since rows are keyed by each image's id and content,
new or changed images never cost the work done on the others.
"""

import json
import os
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spillover.support.storage import digest, write_atomically


def row_key(*parts: str) -> str:
    return digest("\0".join(parts).encode(errors="surrogatepass"))[:20]


def replies_of(job: str) -> str:
    """The job that holds the words behind another's predictions."""
    return f"{job}-replies"


@dataclass(frozen=True)
class Ledger:
    run_folder: Path

    def rows(self, job: str) -> dict[str, Any]:
        rows: dict[str, Any] = {}
        folder = self._folder(job)
        # Not `glob`, which takes longer than the reading in a study of many cells.
        names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
        # Names begin with the time, so work that was done again replaces the earlier rows.
        for name in sorted(name for name in names if name.endswith(".json")):
            # A power cut can leave a file empty; its work is then done again.
            with suppress(ValueError):
                rows |= json.loads((folder / name).read_bytes())
        return rows

    def add(self, job: str, rows: Mapping[str, Any]) -> None:
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        write_atomically(self._folder(job) / name, json.dumps(rows, separators=(",", ":")))

    def _folder(self, job: str) -> Path:
        return self.run_folder / "units" / job
