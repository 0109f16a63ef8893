"""What a service has answered, and how much it has been asked, shared by all of a run's workers."""

import json
import sqlite3
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from spillover.support.errors import ModelError
from spillover.support.storage import ANSWERS_FOLDER, key_of

_MOST_KEPT_IMAGES = 32
_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, reply TEXT);
CREATE TABLE IF NOT EXISTS images (key TEXT PRIMARY KEY, png BLOB);
CREATE TABLE IF NOT EXISTS state (one PRIMARY KEY, version TEXT, sent INTEGER, next_turn REAL);
INSERT OR IGNORE INTO state VALUES (1, hex(randomblob(16)), 0, 0);
"""


def answers_file(run_folder: Path, name: str) -> Path:
    file = run_folder.absolute() / ANSWERS_FOLDER / f"{key_of(name)[:16]}.sqlite"
    file.parent.mkdir(exist_ok=True)
    return file


class Memory:
    def __init__(self, file: Path | None) -> None:
        """Without a file, it lasts as long as the model is loaded."""
        self._lock = threading.Lock()
        self._database = sqlite3.connect(
            file or ":memory:", timeout=60, isolation_level=None, check_same_thread=False
        )
        self._database.executescript(_SCHEMA)

    def __del__(self) -> None:
        self._database.close()

    @property
    def version(self) -> str:
        """New whenever the answers are forgotten."""
        return str(self._rows("SELECT version FROM state")[0][0])

    def recall(self, key: str) -> Any:
        rows = self._rows("SELECT reply FROM answers WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def keep(self, key: str, reply: Any) -> None:
        self._rows("INSERT OR REPLACE INTO answers VALUES (?, ?)", key, json.dumps(reply))

    def wants_image(self, key: str) -> bool:
        """Keys are hashes, so the lowest are a fair sample of all that was asked."""
        lower = self._rows("SELECT count(*) FROM images WHERE key < ?", key)[0][0]
        return bool(lower < _MOST_KEPT_IMAGES)

    def keep_image(self, key: str, png: bytes) -> None:
        self._rows("INSERT OR REPLACE INTO images VALUES (?, ?)", key, png)
        lowest = "SELECT key FROM images ORDER BY key LIMIT ?"
        self._rows(f"DELETE FROM images WHERE key NOT IN ({lowest})", _MOST_KEPT_IMAGES)

    def images(self) -> list[tuple[str, bytes]]:
        return self._rows("SELECT key, png FROM images ORDER BY key")

    def forget(self) -> None:
        # The version goes first, so that an interruption cannot leave old results under it.
        self._rows("UPDATE state SET version = ?", uuid.uuid4().hex)
        self._rows("DELETE FROM answers")
        self._rows("DELETE FROM images")

    def restart_count(self) -> None:
        self._rows("UPDATE state SET sent = 0, next_turn = 0")

    def take_turn(self, rate: float, most: int) -> None:
        """Wait until another request keeps to `rate` a second."""
        book = "UPDATE state SET sent = sent + 1, next_turn = max(next_turn, ?) + ?"
        ((sent, turn),) = self._rows(f"{book} RETURNING sent, next_turn", time.time(), 1 / rate)
        if sent > most:
            raise ModelError(
                f"it has had its {most:,} requests. Run the same command to go on from the stored "
                "answers, or raise max_queries="
            )
        time.sleep(max(turn - 1 / rate - time.time(), 0))

    def _rows(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._database.execute(statement, values).fetchall()
