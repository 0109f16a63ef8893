"""Settings that upper layers give to studies. Each is listed in `ATTACHMENTS`."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter


class Attachment:
    """A field of `Study` and of `Manifest`, which a study carries along without reading it."""

    setting: Any
    """Its type in a study."""
    recorded: Any
    """Its type in a manifest, which takes None for a study without it."""
    option: str | None = None
    """The option that asks for it, if it is work that a study can do in place of attacks."""

    def read(self, stored: Any) -> Any:
        return TypeAdapter(self.recorded).validate_python(stored)

    def record(self, setting: Any) -> Any:
        """What a run's manifest starts with."""
        return setting

    def swapped(self, setting: Any, substitutes: Mapping[str, str]) -> Any:
        """A study file's setting, after some of its models were replaced."""
        return setting

    def joined(self, earlier: Any, now: Any) -> Any:
        """The record of a folder that keeps an earlier command's results."""
        return now

    def purpose(self, record: Any) -> str | None:
        """What a folder with this record is for, if no other study may add to it."""
        return None
