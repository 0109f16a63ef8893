"""What holds for every named attack."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import spillover as sp
from attacks.tiny import EPS, assert_same, batch, cnn, length, resnet, vit, watch
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.names import ATTACKS
from spillover.models.fast import accelerate

IMAGES, LABELS = batch()
RESNET, VIT = resnet(), vit()
FLOAT32 = {RESNET: resnet().float(), VIT: vit().float()}
# The others choose their own steps by what they find, and have tests of their own.
APART = "square", "through", "fab", "autoattack", "ask"
NAMES = [name for name in ATTACKS if name not in APART]
FEWER = {"copies": 3, "samples": 3, "points": 2, "partners": 1, "guide_steps": 2}


def short(name):
    """The surrogate for an attack, and its spec with two steps of few samples."""
    settings = {key for part in parse_attack(name).parts for key in vars(part)} & FEWER.keys()
    spec = ",".join([f"{name}:steps=2", *(f"{key}={FEWER[key]}" for key in sorted(settings))])
    return VIT if name in ("pna", "tgr", "fpr") else RESNET, spec


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", NAMES)
def test_cost_budget_and_independence_from_the_batch(name):
    model, spec = short(name)
    pool = batch(4, seed=1)
    seen = watch(model, IMAGES, LABELS, spec, pool=pool)
    assert seen.state.passes == parse_attack(spec).cost
    assert 0 < (seen.result - IMAGES).abs().max() <= EPS + 1e-12
    torch.set_num_threads(2)
    alone = sp.craft(model, IMAGES[[2]], LABELS[[2]], spec, ids=[2], pool=pool)
    assert_same(alone, seen.result[[2]])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in NAMES if name != "pi"])
def test_targeted_under_l2_in_bfloat16(monkeypatch, name):
    monkeypatch.setattr(accelerate, "fast_at_bfloat16", lambda device: True)
    model, spec = short(name)
    options = {"norm": "l2", "eps": 0.5, "targeted": True, "pool": batch(4, seed=1)}
    seen = watch(FLOAT32[model], IMAGES, LABELS, spec, **options)
    change = length(seen.result - IMAGES)
    assert 0 < change.min() <= change.max() <= 0.5 + 1e-12


class Waits(TorchDispatchMode):
    """Counts the operations for which the host and a GPU would wait for each other."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        masks = name.startswith("index") and isinstance(args[1], list | tuple)
        masks = masks and any(getattr(index, "dtype", None) == torch.bool for index in args[1])
        reads = ("_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2")
        self.count += masks or name in (*reads, "lift_fresh")
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", NAMES)
def test_no_step_waits_for_the_device(name, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    model, spec = short(name)

    def waits(steps):
        with Waits() as seen:
            sp.craft(
                model, IMAGES, LABELS, spec.replace(":steps=2", f":steps={steps}"), device="cpu"
            )
        return seen.count

    waits(1)
    # These wait on a CPU only, where it is free.
    assert (waits(3) > waits(2)) == (name in ("ops", "cfm", "ftm", "tgr", "everywhere"))


@pytest.mark.parametrize("passes", [10, 50, 200])
@pytest.mark.parametrize("model", [cnn(), VIT], ids=["cnn", "vit"])
def test_strong_recipes_take_their_passes_on_any_surrogate(model, passes):
    labels = model(IMAGES).argmax(1)
    seen = watch(model, IMAGES, labels, f"strong-{passes}")
    assert seen.state.passes == passes
    assert F.cross_entropy(model(seen.result), labels) > F.cross_entropy(model(IMAGES), labels)


def test_default_costs():
    costs = {"fgsm": 1, "sim": 50, "admix": 150, "vmi": 210, "vni": 210, "emi": 110, "pgn": 400}
    costs |= {"mef": 400, "dem": 50, "ssm": 200, "sia": 200, "bsr": 200, "ops": 2010, "ila": 20}
    costs |= {"fia": 40, "naa": 40, "bfa": 70, "ilpd": 100, "logit": 300, "cfm": 300, "apgd": 101}
    costs |= {"decowa": 400, "ftm": 300, "repeat": 80, "ripple": 1}
    costs |= {"s4st": 900, "everywhere": 1500, "cells": 50, "m-attack": 300, "cwa": 20}
    costs |= {name: int(name.removeprefix("strong-")) for name in NAMES if "strong" in name}
    assert {name: parse_attack(name).cost for name in NAMES} == dict.fromkeys(NAMES, 10) | costs


@pytest.mark.parametrize(
    ("attack", "passes", "same"),
    [
        ("mi-fgsm", 50, "mi-fgsm:steps=50"),
        ("ft-dim:m=9,step=0.01", 7, "ft-dim:m=9,step=0.01,steps=7"),
        ("ft:redraw=true", 50, "ft:redraw=true,m=5"),
        ("bsr", 50, "bsr:copies=5"),
        ("bsr", 25, "bsr:copies=5,steps=5"),
        ("sim", 10, "sim:scales=2,steps=5"),
        ("fgsm+sim", 3, "fgsm+sim:scales=3"),
        ("admix", 50, "admix:partners=1"),
        ("vmi", 50, "vmi:samples=4"),
        ("pgn", 200, "pgn:samples=10"),
        ("ops", 50, "ops:samples=4"),
        ("fia", 50, "fia:steps=20"),
        ("apgd", 50, "apgd:steps=49"),
        ("ilpd", 10, "ilpd:steps=10,relative_step=0.1"),
    ],
)
def test_with_passes(attack, passes, same):
    recipe = parse_attack(attack).with_passes(passes)
    assert recipe == parse_attack(same)
    assert recipe.cost == passes


@pytest.mark.parametrize("passes", [100, 200, 1000])
def test_round_budgets_suit_every_iterative_attack(passes):
    assert {
        parse_attack(name).with_passes(passes).cost for name in set(NAMES) - {"fgsm", "ripple"}
    } == {passes}


@pytest.mark.parametrize(
    ("attack", "passes", "members", "message"),
    [
        ("fia", 10, 1, "fia.* cannot take exactly 10 passes.*30 of them to prepare"),
        ("fgsm", 10, 1, "fgsm cannot take exactly 10"),
        ("pgn", 15, 1, "cannot take exactly 15"),
        ("bim", 15, 2, "takes 20 as it is"),
        ("square", 10, 1, "Set queries"),
    ],
)
def test_a_budget_that_cannot_be_met(attack, passes, members, message):
    with pytest.raises(sp.InputError, match=message):
        parse_attack(attack).with_passes(passes, members)
