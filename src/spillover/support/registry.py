"""Tables of what can be named or added. An entry may be imported only when it is first used."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any


class Registry(Mapping[str, Any]):
    """An entry is an object, or its place in Spillover as `package.module:name`."""

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}
        self.summaries: dict[str, str] = {}

    def add(self, name: str, entry: Any, summary: str = "") -> None:
        self._entries[name], self.summaries[name] = entry, summary

    def remove(self, name: str) -> None:
        del self._entries[name], self.summaries[name]

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        return resolve_name(f"spillover.{entry}") if isinstance(entry, str) else entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


# Lower layers read these, and `registrations.py` fills them.
PRESETS = Registry()
"""Folders of study files."""
ATTACHMENTS = Registry()
"""Further fields of studies and manifests: instances of `study.attachments.Attachment`."""
EXTRAS = Registry()
"""What a study can measure beside its attacks: subclasses of `study.extras.Extra`."""
SUMMARIES = Registry()
"""Functions from `Results` to a DataFrame. Each is an attribute there, and is saved as CSV."""
ATTRIBUTES = Registry()
"""Functions from `Results` to anything else that is an attribute there."""
REPORTS = Registry()
"""Subclasses of `ReportedRun`, for the runs whose report opens in a way of its own."""
SECTIONS = Registry()
"""Functions from a `ReportedRun` to a report's `Section` or None, in the report's order."""
REFERENCES = Registry()
"""Functions that give others' rates for a chart of success against a setting, by their source."""
LEADING_TABLES = Registry()
"""Functions from a `ReportedRun` to the tables that a terminal or a notebook shows."""
