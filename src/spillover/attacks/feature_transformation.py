"""Feature transformation, as a tap.

From "Enhancing the Transferability of Adversarial Examples with Feature Transformation".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator
from torch import Tensor

from spillover.attacks.limits import HeldCopies
from spillover.attacks.parts import Pool, Rows, Tap
from spillover.attacks.preservation import predict_transformed
from spillover.models.sites import HEAD, Site
from spillover.models.surrogate import Surrogate
from spillover.support.errors import InputError
from spillover.support.randomness import Draws
from spillover.support.specs import NonNegative, Number

Strategy = Literal["I", "II", "III", "IV", "V"]
STRATEGIES: tuple[Strategy, ...] = ("I", "II", "III", "IV", "V")

DEFAULT_OFFSET = 1.0
_PRESERVED = 0.95
_CANDIDATE_RADII = tuple(2 ** (half / 2) for half in range(-12, 13))
_CALIBRATION_DRAWS = 8


def _as_numeral(value: Any) -> str:
    text = str(value).upper()
    return STRATEGIES[int(text) - 1] if text in tuple("12345") else text


@dataclass(frozen=True)
class FeatureTransformation(Tap, name="ft"):
    """Attacks m random variants of the surrogate, which differ in the features p at `site`.

    I: p + z.  II: p + mean(p)·z.  III: k·p.  IV: z ⊙ p.  V: p + z + s.

    Additive z is drawn from U(−r, r). The factors of III and IV are drawn from U(0, r), since a
    negative one reverses the logits; `signed=true` gives the paper's U(−r, r). The m draws share
    one pass through the trunk, unless `redraw=true` gives each its own views and its own pass.
    Example: `ft-dim:strategy=V,m=9`.
    """

    strategy: Annotated[Strategy, BeforeValidator(_as_numeral)] = "III"
    r: NonNegative | Literal["auto"] = 4.0
    s: Number | None = None
    m: HeldCopies = 1
    site: str = HEAD
    signed: bool = False
    redraw: bool = False

    def __post_init__(self) -> None:
        if self.s is not None and self.strategy != "V":
            raise InputError("The offset s belongs to strategy V. Add strategy=V, or remove s.")
        if self.signed and not self._multiplies:
            raise InputError("signed=true applies to strategies III and IV only. Remove it.")

    @property
    def _multiplies(self) -> bool:
        return self.strategy in ("III", "IV")

    @property
    def copies(self) -> int:
        return self.m if self.redraw else 1

    @property
    def needs_pool(self) -> bool:
        return self.r == "auto"

    @property
    def sample_setting(self) -> str | None:
        return "m" if self.redraw else None

    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        sites = surrogate.sites(self.site)
        shares_trunk = self.m > self.copies or self.r == "auto"
        if shares_trunk and not surrogate.can_branch_at(sites):
            other_fix = "give r a number" if self.r == "auto" else "set redraw=true"
            raise InputError(
                f"Other paths through the network go around the site {self.site!r}, so several "
                f"draws cannot share one pass. Choose a site between blocks, or {other_fix}."
            )
        return sites

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        return self.transform(features, rows.draws)

    def transform(self, features: Tensor, draws: Draws) -> Tensor:
        """The variants of each row's features, on consecutive rows."""
        assert self.r != "auto"
        p = features.to(torch.promote_types(features.dtype, torch.float32))[:, None]
        shape = [1] * (features.ndim - 1) if self.strategy == "III" else features.shape[1:]
        low = 0 if self._multiplies and not self.signed else -self.r
        z = draws.uniform(self.m // self.copies, *shape, low=low, high=self.r)
        match self.strategy:
            case "I":
                variants = p + z
            case "II":
                variants = p + p.mean(tuple(range(2, p.ndim)), keepdim=True) * z
            case "III" | "IV":
                variants = z * p
            case "V":
                variants = p + z + (DEFAULT_OFFSET if self.s is None else self.s)
        return variants.flatten(0, 1)

    def calibrate(self, surrogate: Surrogate, pool: Pool) -> dict[str, Any]:
        """For `r=auto`: the strongest transformation that keeps 95% of the surrogate's answers.

        Added noise gets stronger as r grows. Scaling gets stronger as r shrinks, because the
        features fade against the head's bias. Neither labels nor targets are consulted.
        """
        if self.r != "auto":
            return {}
        self.sites(surrogate)
        radii = _CANDIDATE_RADII[::-1] if self._multiplies else _CANDIDATE_RADII
        variants = [replace(self, r=r, m=_CALIBRATION_DRAWS, redraw=False) for r in radii]
        edits = [variant.transform for variant in variants]
        draws = Draws.for_images(0, range(len(pool.images)), surrogate.device)
        clean, changed = predict_transformed(surrogate, self.site, edits, pool.images, draws)
        kept = (changed == clean[:, None]).flatten(1).float().mean(1)
        # Relative to the mildest radius, since a signed factor loses half at any radius.
        preserving = (kept >= _PRESERVED * kept[0]).cumprod(0).sum()
        return {"r": round(radii[int(preserving) - 1], 4)}
