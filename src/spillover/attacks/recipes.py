"""The named attacks that are more than one part, or that set the loop."""

from spillover.attacks.apgd import APGD
from spillover.attacks.cascades import AutoAttack
from spillover.attacks.estimators import MEF, VMI, Growth, Nesterov
from spillover.attacks.fab import FAB
from spillover.attacks.objectives import LogitLoss
from spillover.attacks.patchwise import PI
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.ripple import Ripple
from spillover.attacks.rivals import Margin
from spillover.attacks.taps.intermediate import ILA
from spillover.attacks.taps.mixing import CFM, FTM, ILPD
from spillover.attacks.taps.transformer import PNA
from spillover.attacks.updates import TIM, Momentum
from spillover.attacks.views.blocks import PatchOut
from spillover.attacks.views.resizing import DEM, DIM

_LOGIT = DIM(p=0.7, background="black"), TIM(kernel=5), LogitLoss(), Momentum(normalise=False)
_CFM = CFM(), DIM(p=1.0, rate=340 / 299, background="black"), TIM(kernel=5), LogitLoss(), Momentum()
_LOGIT_STEPS = Schedule(steps=300, relative_step=1 / 8)


fgsm = Recipe(schedule=Schedule(steps=1))
bim = Recipe()
pgd = Recipe(schedule=Schedule(relative_step=1 / 4, random_start=True))
mi_fgsm = Recipe((Momentum(),))
ni_fgsm = Recipe((Nesterov(), Momentum()))
vni = Recipe((VMI(), Nesterov(), Momentum()))
mef = Recipe((MEF(), Momentum(mu=0.5)), Schedule(steps=20, relative_step=1 / 10))
pi = Recipe((PI(),))
dem = Recipe((DEM(), TIM(), Momentum()), Schedule(relative_step=1))
pna = Recipe((PNA(), PatchOut(), Growth(), Momentum()))
ila = Recipe((ILA(),))
ilpd = Recipe((ILPD(),), Schedule(steps=100, relative_step=1 / 16))
logit = Recipe(_LOGIT, _LOGIT_STEPS)
cfm = Recipe(_CFM, _LOGIT_STEPS)
ftm = Recipe((FTM(), *_CFM[1:]), _LOGIT_STEPS)
apgd = Recipe((APGD(),), Schedule(steps=100, relative_step=2, random_start=True))
ripple = Recipe((Ripple(),), Schedule(steps=1))
fab = Recipe((FAB(), Margin()), Schedule(steps=100))
autoattack = Recipe((AutoAttack(),))
