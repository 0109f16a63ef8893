"""The attacks by name. A recipe sets the loop; a part joins the recipe beside it, or MI-FGSM."""

from spillover.attacks.apgd import APGD
from spillover.attacks.estimators import Nesterov
from spillover.attacks.feature_transformation import FeatureTransformation
from spillover.attacks.parts import Part
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.square import Square
from spillover.attacks.through import Through
from spillover.attacks.updates import TIM, Momentum
from spillover.attacks.views.resizing import DIM
from spillover.attacks.views.scaling import SIM, Admix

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
    "apgd": Recipe((APGD(),), Schedule(steps=100, relative_step=2, random_start=True)),
    "square": Square(),
    "through": Through(),
}
