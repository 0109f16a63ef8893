"""The attacks by name. A recipe sets the loop; a part joins the recipe beside it, or MI-FGSM."""

from spillover.attacks.apgd import APGD
from spillover.attacks.estimators import EMI, MEF, PGN, VMI, Growth, Nesterov
from spillover.attacks.feature_transformation import FeatureTransformation
from spillover.attacks.objectives import CrossEntropy, LogitLoss
from spillover.attacks.parts import Part
from spillover.attacks.patchwise import PI
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.square import Square
from spillover.attacks.taps.intermediate import BFA, FIA, ILA, NAA
from spillover.attacks.taps.mixing import CFM, ILPD
from spillover.attacks.taps.residual import BPA, SGM, LinBP
from spillover.attacks.taps.transformer import PNA, TGR
from spillover.attacks.through import Through
from spillover.attacks.updates import TIM, Momentum
from spillover.attacks.views.blocks import BSR, SIA, PatchOut
from spillover.attacks.views.noise import SSM, Damp, Jitter
from spillover.attacks.views.operators import OPS
from spillover.attacks.views.resizing import DEM, DIM, Affine
from spillover.attacks.views.scaling import SIM, Admix

_LOGIT = DIM(p=0.7, background="black"), TIM(kernel=5), LogitLoss(), Momentum(normalise=False)
_CFM = CFM(), DIM(p=1.0, rate=340 / 299, background="black"), TIM(kernel=5), LogitLoss(), Momentum()
_LOGIT_STEPS = Schedule(steps=300, relative_step=1 / 8)


def _strong(steps: int, copies: int = 1) -> Recipe:
    """The best combination of the search that docs/leaderboard.md describes."""
    views = Damp(), Affine(copies, flip=True), Jitter(noise=0, gain=0.5, fade=0.7)
    others = CrossEntropy(temperature=4), SGM(0.35, optional=True), TIM(kernel=5), Momentum()
    return Recipe((*views, *others), Schedule(steps, relative_step=1))


ATTACKS: dict[str, Recipe | Part] = {
    "fgsm": Recipe(schedule=Schedule(steps=1)),
    "bim": Recipe(),
    "pgd": Recipe(schedule=Schedule(relative_step=1 / 4, random_start=True)),
    "mi-fgsm": Recipe((Momentum(),)),
    "ni-fgsm": Recipe((Nesterov(), Momentum())),
    "dim": DIM(),
    "tim": TIM(),
    "sim": SIM(),
    "admix": Admix(),
    "ft": FeatureTransformation(),
    "vmi": VMI(),
    "vni": Recipe((VMI(), Nesterov(), Momentum())),
    "emi": EMI(),
    "pgn": PGN(),
    "mef": Recipe((MEF(), Momentum(mu=0.5)), Schedule(steps=20, relative_step=1 / 10)),
    "pi": Recipe((PI(),)),
    "dem": Recipe((DEM(), TIM(), Momentum()), Schedule(relative_step=1)),
    "ssm": SSM(),
    "sia": SIA(),
    "bsr": BSR(),
    "ops": OPS(),
    "affine": Affine(),
    "jitter": Jitter(),
    "damp": Damp(),
    "sgm": SGM(),
    "linbp": LinBP(),
    "bpa": BPA(),
    "pna": Recipe((PNA(), PatchOut(), Growth(), Momentum())),
    "tgr": TGR(),
    "ila": Recipe((ILA(),)),
    "fia": FIA(),
    "naa": NAA(),
    "bfa": BFA(),
    "ilpd": Recipe((ILPD(),), Schedule(steps=100, relative_step=1 / 16)),
    "ce": CrossEntropy(),
    "logit-loss": LogitLoss(),
    "logit": Recipe(_LOGIT, _LOGIT_STEPS),
    "cfm": Recipe(_CFM, _LOGIT_STEPS),
    "strong-10": _strong(steps=10),
    "strong-50": _strong(steps=50),
    "strong-200": _strong(steps=50, copies=4),
    "apgd": Recipe((APGD(),), Schedule(steps=100, relative_step=2, random_start=True)),
    "square": Square(),
    "through": Through(),
}
