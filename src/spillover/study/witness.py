"""Noticing that an attack gives other pixels, for a reason that no hash can follow.

Each attack's set keeps a witness: one image that was crafted alone, so that it can be crafted again
to the bit. A later command does that, and keeps the set only if the two agree.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spillover.progress import Advance
from spillover.storage import write_atomically
from spillover.study.making import MakeUnit, Pixels, decode_png, encode_png
from spillover.user_files import files_read

WITNESS = "witness"
# An attack that differs from itself in more of its values could hide any change.
_MOST_UNSTEADY = 0.25


@dataclass(frozen=True)
class WitnessUnit:
    crafting: MakeUnit
    """Of one image."""
    facts: dict[str, Any]
    """Which image that is, and the version of the code."""
    checks: bool
    """Whether the set has stored work, which goes unless `expected` shows it to be right."""
    expected: Path | None = None

    @property
    def culprit(self) -> str:
        return self.crafting.culprit

    @property
    def weight(self) -> float:
        return self.crafting.weight

    def read(self) -> Pixels:
        return self.crafting.read()

    def run(self, clean: Pixels, advance: Advance) -> None:
        ledger, job = self.crafting.bench.ledger, self.crafting.record.key
        crafted = self.crafting.maker.change(clean, self.crafting)
        with files_read() as files:
            ((now, _),) = crafted
        stored = ledger.rows(job)
        # A file may matter to other images alone.
        known = (stored.get(WITNESS) or {}).get("files", {})
        same_files = all(known.get(path, content) == content for path, content in files.items())
        witness = self.facts | {"files": known | files}
        if self.checks and not (same_files and self._agrees(clean, now)):
            ledger.add(job, dict.fromkeys(stored))
        elif self.checks and stored.get(WITNESS) == witness:
            return
        write_atomically(ledger.witness_file(job), encode_png(now))
        ledger.add(job, {WITNESS: witness})

    def _agrees(self, clean: Pixels, now: Pixels) -> bool:
        if self.expected is None:
            return False
        try:
            differing = np.mean(decode_png(self.expected.read_bytes()) != now)
        except (OSError, SyntaxError):
            return False
        if not differing:
            return True
        # Some of a GPU's sums have no fixed order, so even unchanged code may not repeat itself.
        ((again, _),) = self.crafting.maker.change(clean, self.crafting)
        unsteady = np.mean(again != now)
        return bool(differing <= 2 * unsteady <= 2 * _MOST_UNSTEADY)
