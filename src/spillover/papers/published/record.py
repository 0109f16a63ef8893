"""A paper's figures, as a study file gives them and a manifest keeps them."""

from collections.abc import Mapping
from math import nan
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
    targeted: bool | None = None
    """If given, the row is shown only beside a run that is, or is not, targeted."""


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
    all_images: bool = False
    """Whether its rates count the images that a model gets wrong when clean."""
    also: list[str] = []
    """Attacks that it does not have, to show in its table with no figure beside them."""

    def for_run(self, targeted: bool) -> "Published":
        rows = [row for row in self.rows if row.targeted in (None, targeted)]
        return self.model_copy(update={"rows": rows})

    @property
    def rows_to_show(self) -> list[PublishedRow]:
        """Its own, then those in each other reading, then the attacks that it does not have."""
        unpublished = [
            PublishedRow(surrogate=surrogate, attack=attack, targets=dict.fromkeys(targets, nan))
            for surrogate, targets in {row.surrogate: row.targets for row in self.rows}.items()
            for attack in self.also
        ]
        others = [
            row.model_copy(
                update={"attack": attack, "baseline": self.readings.get(row.baseline or "")}
            )
            for row in self.rows
            if (attack := self.readings.get(row.attack))
        ]
        return self.rows + others + unpublished


class _Figures(Attachment):
    setting = Published | None
    recorded = Annotated[list[Published], BeforeValidator(as_list)]

    def swapped(self, setting: Any, substitutes: Mapping[str, str]) -> Any:
        return setting | {"substitutes": substitutes} if isinstance(setting, dict) else setting

    def joined(self, earlier: list[Published], now: list[Published]) -> list[Published]:
        return list({(each.title, each.table): each for each in earlier + now}.values())


FIGURES = _Figures()
