"""A paper's figures, as a study file gives them and a manifest keeps them."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from spillover.study.attachments import Attachment
from spillover.support.naming import as_list


class PublishedRow(BaseModel):
    """A row of a paper's table: success in percent, by target or as a mean by defence."""

    model_config = ConfigDict(extra="forbid")

    surrogate: str
    attack: str
    baseline: str | None = None
    """The attack that the paper says this one improves on."""
    targets: dict[str, float] = {}
    defences: dict[str, float] = {}
    """Means over the targets."""


class Published(BaseModel):
    """A paper's figures, which reports print beside the study's own."""

    model_config = ConfigDict(extra="forbid")

    title: str
    table: str
    rows: list[PublishedRow]
    substitutes: dict[str, str] = {}
    """The model that this study ran in place of each of the paper's."""
    readings: dict[str, str] = {}
    """A second attack that the paper may have meant by a name. It gets the same figures."""

    @property
    def rows_in_each_reading(self) -> list[PublishedRow]:
        others = [
            row.model_copy(
                update={"attack": attack, "baseline": self.readings.get(row.baseline or "")}
            )
            for row in self.rows
            if (attack := self.readings.get(row.attack))
        ]
        return self.rows + others


class _Figures(Attachment):
    setting = Published | None
    recorded = Annotated[list[Published], BeforeValidator(as_list)]

    def swapped(self, setting: Any, substitutes: Mapping[str, str]) -> Any:
        return setting | {"substitutes": substitutes} if isinstance(setting, dict) else setting

    def joined(self, earlier: list[Published], now: list[Published]) -> list[Published]:
        return list({(each.title, each.table): each for each in earlier + now}.values())


FIGURES = _Figures()
