"""A model in the user's own Python file, named as `file.py:name`."""

from dataclasses import dataclass
from typing import Any, Self

from spillover.sources.interface import Model, Source
from spillover.sources.kinds.live import as_model
from spillover.support.specs import refuse_settings, split_settings
from spillover.support.user_code.plugins import Plugin


@dataclass(frozen=True)
class PluginSource(Source):
    plugin: Plugin

    runs_users_code = True

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        if not (plugin := Plugin.parse(split_settings(spec)[0])):
            return None
        refuse_settings(spec)
        return cls(plugin)

    def _open(self) -> Model:
        return as_model(self.plugin.load())

    def as_given(self) -> Any:
        return self.plugin.load()
