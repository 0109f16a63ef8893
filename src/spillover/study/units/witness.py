"""Noticing that an attack gives other pixels, for a reason that no hash can follow.

A set's first few images are its witnesses. They are crafted apart from the rest, so that they can
be crafted again to the bit. A later command does that, and keeps the set only if they agree.
"""

from dataclasses import dataclass

import numpy as np

from spillover.study.units.craft import CraftUnit, Pixels, SavedImages
from spillover.support.progress import Advance
from spillover.support.user_code.files import files_read

WITNESS = "witness"
# An attack that differs from itself in more of its values could hide any change.
_MOST_UNSTEADY = 0.25


@dataclass(frozen=True)
class WitnessUnit:
    crafting: CraftUnit
    code: str
    stored: SavedImages | None
    """What these images were crafted as before, if this is to test the whole set."""

    @property
    def culprit(self) -> str:
        return self.crafting.culprit

    @property
    def weight(self) -> float:
        return self.crafting.weight

    def read(self) -> tuple[Pixels, Pixels | None]:
        return self.crafting.read(), self.stored.read() if self.stored else None

    def run(self, inputs: tuple[Pixels, Pixels | None], advance: Advance) -> None:
        ledger, job = self.crafting.workspace.ledger, self.crafting.record.key
        (clean, before), stored = inputs, ledger.rows(job)
        with files_read() as files:
            if before is None:
                self.crafting.run(clean, advance)
            agrees = before is None or self._agrees(clean, before)
        # A file may matter to other images alone.
        known = (stored.get(WITNESS) or {}).get("files", {})
        witness = {"images": self.crafting.row_keys, "code": self.code, "files": known | files}
        if not agrees or any(known.get(path, now) != now for path, now in files.items()):
            ledger.add(job, dict.fromkeys(stored))
        elif witness != stored.get(WITNESS):
            ledger.add(job, {WITNESS: witness})

    def _agrees(self, clean: Pixels, before: Pixels) -> bool:
        now = self._craft(clean)
        if not (differing := np.mean(now != before)):
            return True
        # Some of a GPU's sums have no fixed order, so even unchanged code may not repeat itself.
        unsteady = np.mean(self._craft(clean) != now)
        return bool(differing <= 2 * unsteady <= 2 * _MOST_UNSTEADY)

    def _craft(self, clean: Pixels) -> Pixels:
        return np.stack([pixels for pixels, _ in self.crafting.maker.change(clean, self.crafting)])
