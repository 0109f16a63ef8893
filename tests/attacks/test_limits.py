"""An attack that could never finish is refused before it starts."""

from dataclasses import dataclass

import pytest

import spillover as sp
from attacks.tiny import batch, cnn
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.names import ATTACKS
from spillover.attacks.parts import Query, View
from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.views.blocks import BSR


@dataclass(frozen=True)
class Many(View):
    copies: int = 1

    def __call__(self, images, rows):
        return images


class Asking(Query):
    def __call__(self, scores, state):
        return state.clean


@pytest.mark.parametrize("name", ATTACKS)
def test_no_whole_number_can_be_ten_million(name):
    recipe = parse_attack(name)
    keys = [
        f"{part.name}.{key}"
        for part in recipe.parts
        for key, value in vars(part).items()
        if type(value) is int
        # These are real numbers whose defaults are whole.
        if key not in ("noise", "temperature")
    ]
    for key in keys if recipe.query or name == "autoattack" else ["steps", *keys]:
        with pytest.raises(sp.InputError, match=r"less than or equal to|outside 1 to|has 196"):
            parse_attack(f"{name}:{key}={10**7 + 1}")


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ("bim:steps=1000000000", "less than or equal to 100000"),
        ("bsr:copies=1000000", "less than or equal to 10000"),
        ("bsr+sia:bsr.copies=1000,sia.copies=1000", "1,000,000 passes a step"),
        ("bsr+sia+ssm+vmi", "168,000 passes a step"),
        ("bsr+through:copies=1000,draws=1000", "passes a step"),
        ("bsr:copies=100,steps=100000", "10,000,000 passes an image"),
        ("square:queries=1000000000", "1,000,000,000 queries"),
        (BSR(copies=10**6), "less than or equal to 10000"),
        (Recipe(schedule=Schedule(steps=10**9)), "less than or equal to 100000"),
        (Many(10**6), "1,000,000 passes a step"),
        (Many(0), "0 passes a step"),
        (Asking(10**9), "queries"),
    ],
    ids=repr,
)
def test_too_much_is_refused(attack, message):
    with pytest.raises(sp.InputError, match=message):
        sp.craft(cnn(), *batch(), attack)


@pytest.mark.parametrize(
    ("attack", "cost"),
    [
        ("pgd+through:steps=10000,draws=100,defence=randp", 10**6),
        ("ops:samples=900,chains=30,steps=300", 901 * 300),
        ("square:queries=100000", 50_000),
    ],
)
def test_large_real_attacks_are_taken(attack, cost):
    assert parse_attack(attack).cost == cost


def test_a_budget_of_passes_keeps_to_the_limits():
    assert parse_attack("bsr").with_passes(10**6) == parse_attack("bsr:copies=10000,steps=100")
    for passes, message in [(10**6, "within the limits"), (10**9, "from 1 to 1,000,000")]:
        with pytest.raises(sp.InputError, match=message):
            parse_attack("mi-fgsm").with_passes(passes)
