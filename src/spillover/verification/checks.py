"""The verdict on one pair of images."""

import filecmp
import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spillover.data.decoding.pixels import is_grey
from spillover.support.errors import InputError
from spillover.threats.budgets import eps_in_8_bits, parse_eps
from spillover.threats.catalogue import threat_of
from spillover.threats.l2 import L2
from spillover.verification.pictures import Picture

# What float32 arithmetic adds to a change that was projected exactly: in levels, and as a share.
_FLOAT_LEVELS, _FLOAT_SHARE = 1e-3, 1e-4


class Status(StrEnum):
    OK = "ok"
    UNCHANGED = "unchanged"
    OVER_BUDGET = "over-budget"
    TRUNCATED = "truncated"
    LOSSY = "lossy"
    RESIZED = "resized"
    MISSING = "missing"
    EXTRA = "extra"
    AMBIGUOUS = "ambiguous"
    UNREADABLE = "unreadable"
    UNVERIFIABLE = "unverifiable"

    @property
    def passes(self) -> bool:
        return self in (Status.OK, Status.UNCHANGED)


@dataclass(frozen=True)
class Budget:
    norm: str
    eps: float
    """What 8-bit images can use."""
    levels: float
    """The limit in 8-bit levels, with any fraction that floats can use."""

    @classmethod
    def of(cls, eps: float | str, norm: str) -> Self:
        usable = eps_in_8_bits(eps, norm)
        return cls(norm, usable, 255 * max(usable, parse_eps(eps, norm)))


@dataclass(frozen=True, slots=True)
class Check:
    """A row of the table. The distances are NaN where two images could not be compared."""

    clean: str | None
    adversarial: str | None
    status: Status
    detail: str = ""
    lossy: bool = False
    linf: float = math.nan
    l2: float = math.nan
    lowest: float = math.nan
    """The most negative change, in levels."""
    highest: float = math.nan
    height: int = 0
    width: int = 0
    size: float = field(default=math.nan, repr=False)
    """In the budget's norm."""

    @property
    def compared(self) -> bool:
        return not math.isnan(self.linf)


def compare(
    names: tuple[str, str],
    clean: Picture | InputError,
    changed: Picture | InputError,
    budget: Budget,
) -> Check:
    if isinstance(clean, InputError) or isinstance(changed, InputError):
        errors = (str(error) for error in (clean, changed) if isinstance(error, InputError))
        return Check(*names, Status.UNREADABLE, " ".join(errors))
    if clean.pixels.shape != changed.pixels.shape:
        old, new = (f"{p.pixels.shape[1]}×{p.pixels.shape[0]}" for p in (clean, changed))
        return Check(*names, Status.RESIZED, f"{old} became {new}", changed.lossy)

    change = _change(clean, changed)
    lowest, highest = float(change.min()), float(change.max())
    counted = change[..., :1] if is_grey(clean.pixels) and is_grey(change) else change
    length = L2.size(counted)
    largest = max(abs(lowest), abs(highest))
    distances = largest / 255, length / 255, lowest, highest
    size = threat_of(budget.norm).size(counted / 255)
    check = Check(
        *names, Status.OK, "", changed.lossy, *distances, len(change), change.shape[1], size
    )
    if excess := _excess(check, budget, is_whole=changed.unrounded is None):
        return excess
    if unseen := _unseen(clean, changed):
        return replace(check, status=Status.UNVERIFIABLE, detail=unseen)
    if largest < _FLOAT_LEVELS:
        return replace(check, status=Status.UNCHANGED)
    return replace(check, status=Status.LOSSY) if changed.lossy else check


def _change(clean: Picture, changed: Picture) -> NDArray[Any]:
    """In levels. Bytes are widened first, or 0 - 1 would be 255; floats are not rounded."""
    if changed.unrounded is None:
        return np.subtract(changed.pixels, clean.pixels, dtype=np.int16)
    return changed.unrounded - (clean.pixels if clean.unrounded is None else clean.unrounded)


def _excess(check: Check, budget: Budget, *, is_whole: bool) -> Check | None:
    if not (threat := threat_of(budget.norm)).each_pixel:
        if 255 * check.size <= budget.levels * (1 + (1e-12 if is_whole else _FLOAT_SHARE)):
            return None
        detail = f"{threat.label} is {check.size:.6g}"
        if not threat.is_ball:
            detail = f"a square around the changes covers {check.size:.2%} of the image"
        return replace(check, status=Status.OVER_BUDGET, detail=detail)
    most = budget.levels + _FLOAT_LEVELS
    if 255 * check.linf <= most:
        return None
    # A value a hair below -ε, cut to a whole number, lands one level lower. None lands higher.
    is_one_below = check.highest <= most < -check.lowest <= most + 1
    is_truncated = is_one_below and is_whole and not check.lossy
    return replace(
        check,
        status=Status.TRUNCATED if is_truncated else Status.OVER_BUDGET,
        detail=f"changes of {check.lowest:+.5g} to {check.highest:+.5g} levels",
    )


def _unseen(clean: Picture, changed: Picture) -> str:
    """How the file could differ from the clean one beyond what the pixels show."""
    if changed.alpha is not None and (
        clean.alpha is None or not np.array_equal(clean.alpha, changed.alpha)
    ):
        return "its transparency is not the clean image's"
    if changed.unseen and clean.path and changed.path:
        return "" if filecmp.cmp(clean.path, changed.path, shallow=False) else changed.unseen
    return changed.unseen
