"""The sites that a study sweeps, and what its manifest keeps of each sweep."""

from typing import Annotated

from pydantic import BeforeValidator

from spillover.sources.record import Record
from spillover.study.attachments import Attachment
from spillover.support.naming import as_list


class SweepRecord(Record):
    """One surrogate's accuracy under each feature transformation at one site."""

    surrogate: str
    site: str
    seed: int
    key: str


class _Sweeps(Attachment):
    setting = Annotated[list[str], BeforeValidator(as_list)]
    recorded = Annotated[list[SweepRecord], BeforeValidator(as_list)]
    option = "sweep"

    def record(self, setting: list[str]) -> None:
        """A sweep is recorded when it is done."""


SWEEPS = _Sweeps()
