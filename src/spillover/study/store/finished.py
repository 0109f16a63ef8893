"""What the ledger holds for the study's images as they are now."""

from collections.abc import Sequence
from typing import Any

from spillover.data.scanned import ScannedImages
from spillover.study.store.ledger import Ledger, row_key
from spillover.study.store.manifest import CellRecord, SetRecord


class Finished:
    """Each method gives one value an image, or None where the work is not done."""

    def __init__(self, ledger: Ledger, images: ScannedImages) -> None:
        self._ledger = ledger
        self.keys = [row_key(*pair) for pair in zip(images.set.ids, images.digests, strict=True)]

    def rows(self, job: str) -> list[Any]:
        rows = self._ledger.rows(job)
        return [rows.get(key) for key in self.keys]

    def whole_job(self, record: SetRecord) -> dict[str, Any]:
        """By row key, and with the rows of images that are no longer in the study."""
        return {key: row for key, row in self._ledger.rows(record.key).items() if row is not None}

    def made(self, record: SetRecord) -> list[Any]:
        return self.rows(record.key)

    def forget(self, record: SetRecord, positions: Sequence[int]) -> None:
        self._ledger.add(record.key, dict.fromkeys(self.keys[position] for position in positions))

    def versions(self, record: SetRecord) -> list[str | None]:
        """The hash of each saved image; clean ones need none beyond their key."""
        if record.kind == "clean":
            return [""] * len(self.keys)
        return [row and row["png"] for row in self.made(record)]

    def score_key(self, position: int, version: str) -> str:
        return row_key(self.keys[position], version)

    def predictions(self, cell: CellRecord, versions: Sequence[str | None]) -> list[int | None]:
        return self.by_version(cell.key, versions)

    def by_version(self, job: str, versions: Sequence[str | None]) -> list[Any]:
        rows = self._ledger.rows(job)
        return [
            None if version is None else rows.get(self.score_key(position, version))
            for position, version in enumerate(versions)
        ]
