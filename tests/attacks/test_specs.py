import pytest

import spillover as sp
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.estimators import Nesterov
from spillover.attacks.feature_transformation import FeatureTransformation as FT
from spillover.attacks.names import ATTACKS
from spillover.attacks.parts import Part
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.square import Square
from spillover.attacks.updates import TIM, Momentum
from spillover.attacks.views.resizing import DIM
from spillover.attacks.views.scaling import SIM
from spillover.cli import listing
from spillover.defences.names import DEFENCES

OWN_PART = """
from dataclasses import dataclass
from spillover.attacks.parts import View

@dataclass(frozen=True)
class Fade(View):
    share: float = 0.5

    def __call__(self, images, rows):
        return images * self.share

number = 3
"""


def test_the_listing_names_what_the_catalogues_hold(capsys):
    listing.print_listing(["attacks", "defences"])
    listed = [
        line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line[:1] == " "
    ]
    assert [name for name, _summary in listed] == [*ATTACKS, *DEFENCES]


@pytest.mark.parametrize(
    ("attack", "parts", "schedule"),
    [
        ("ft-fgsm", [FT()], Schedule(steps=1)),
        ("ft-dim:m=9", [DIM(), FT(m=9), Momentum()], Schedule()),
        (" DIM + tim+FT : ft.M = 9 ", [DIM(), TIM(), FT(m=9), Momentum()], Schedule()),
        ("bim+dim", [DIM()], Schedule()),
        ("mi-fgsm+ni-fgsm:mu=0.5", [Nesterov(), Momentum(0.5)], Schedule()),
        ("mi-fgsm:steps=16,step=1/255", [Momentum()], Schedule(16, 1 / 255)),
        ("ft:strategy=5,r=1e+1", [FT("V", 10), Momentum()], Schedule()),
        ("dim+sim:sim.background=black", [DIM(), SIM(5, "black"), Momentum()], Schedule()),
        ("fgsm+pgd:steps=3,relative_step=1", [], Schedule(3, None, 1, random_start=True)),
        ("square:queries=9", [Square(9)], Schedule()),
        (DIM, [DIM(), Momentum()], Schedule()),
        (Recipe((DIM(),)), [DIM()], Schedule()),
    ],
)
def test_spellings(attack, parts, schedule):
    assert parse_attack(attack) == Recipe(tuple(parts), schedule)


@pytest.mark.parametrize("name", list(ATTACKS)[:9])
def test_each_baseline_has_its_ft_form(name):
    plain, transformed = parse_attack(name), parse_attack(f"ft-{name}")
    assert set(transformed.parts) == {*plain.parts, FT()}
    assert transformed.schedule == plain.schedule


def test_a_part_from_the_users_file_takes_settings(tmp_path):
    (file := tmp_path / "mine.py").write_text(OWN_PART)
    fade, *others = parse_attack(f"{file}:Fade+tim:share=1/4").parts
    assert (fade.name, fade.share, others) == ("fade", 0.25, [TIM(), Momentum()])
    with pytest.raises(sp.InputError, match="3 is not an attack"):
        parse_attack(f"{file}:number")


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ("mifgsm", "Did you mean 'mi-fgsm'"),
        ("dim+", "Unknown attack ''"),
        ("dim:step_s=3", "Unknown setting 'step_s'. Did you mean 'steps'"),
        ("bim:mu=1", "Unknown setting 'mu'"),
        ("square:steps=3", "Unknown setting 'steps'"),
        ("dim:p=2", "p=2 is not valid"),
        ("tim:kernel=4", "should be odd"),
        ("bim:steps=0", "steps=0 is not valid"),
        ("bim:step=2", "Write step=2/255"),
        ("bim:step=0.1,relative_step=1", "gives the step twice"),
        ("dim:p=1+tim", "put all settings last"),
        ("dim:p=1+tim:kernel=3", "put all settings last"),
        ("dim+sim:background=black", "dim.background or sim.background"),
        ("dim+dim", "holds dim twice"),
        ("fgsm+pgd", "different steps"),
        ("ft-square", "takes no gradient"),
        ("apgd+ni-fgsm", "ranks points by their own loss"),
        ("ft:strategy=III,s=1", "belongs to strategy V"),
        ("ft:strategy=I,signed=true", "III and IV only"),
        ("ft:strategy=VI", "not valid"),
        ("through:defence=nips-r3", "cannot go through"),
        ("through:defence=jpg", "Did you mean 'jpeg'"),
        (DIM(p=2), "p=2 is not valid"),
        (Recipe(schedule=Schedule(steps=0)), "steps=0 is not valid"),
        (Part(), "is not an attack"),
        (None, "is not an attack"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_bad_spec_names_the_cause(attack, message):
    with pytest.raises(sp.InputError, match=message):
        parse_attack(attack)
