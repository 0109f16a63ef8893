"""The presets of the feature-transformation paper, against the settings and figures in its text."""

import pytest

from spillover.attacks.catalogue import parse_attack
from spillover.defences.catalogue import parse_defence
from spillover.models.hubs.named import NamedNetwork
from spillover.study.settings.files import load_study

IMAGENET = [*(f"ft-table{n}" for n in range(1, 7)), "ft-figure2", "ft-figure3", "ft-figure4"]
CIFAR = ["ft-table7", "ft-table8", "ft-table9"]
V3, V4, RESNET_V2 = "inception_v3.tf_in1k", "inception_v4.tf_in1k", "inception_resnet_v2.tf_in1k"
XCEPTION = "legacy_xception.tf_in1k"


def preset(name):
    return load_study(name, data="images")


def figure(name, surrogate, attack, column):
    rows = preset(name).published.rows
    (row,) = (row for row in rows if (row.surrogate, row.attack) == (surrogate, attack))
    return (row.targets | row.defences)[column]


@pytest.mark.parametrize("name", IMAGENET + CIFAR)
def test_every_published_figure_has_a_cell_in_the_study(name):
    study = preset(name)
    assert study.published.table.lower().replace(" ", "").startswith(name.removeprefix("ft-"))
    for defence in study.defences:
        parse_defence(defence)
    for row in study.published.rows:
        assert row.surrogate in study.named_surrogates
        assert {row.attack, row.baseline or row.attack} <= study.named_attacks.keys()
        assert row.defences.keys() <= set(study.all_defences)
        assert row.defences or row.targets.keys() == study.named_targets.keys() - {row.surrogate}


@pytest.mark.parametrize("name", IMAGENET + CIFAR)
def test_attacks_take_the_papers_steps(name):
    study = preset(name)
    eps, steps, step = (4, 4, 1) if name in CIFAR else (16, 16, 1.6)
    assert (study.budgets, study.limit, study.select) == ([eps / 255], 1000, "all-correct")
    assert study.one_per_class == (name in IMAGENET)
    for attack, spec in study.named_attacks.items():
        recipe = parse_attack(spec)
        single = attack.removeprefix("ft-").startswith("fgsm")
        taken = recipe.schedule.steps, recipe.schedule.step_size(eps / 255) * 255
        assert taken == pytest.approx((1, eps) if single else (steps, step))
        assert recipe.parts == parse_attack(attack).parts


@pytest.mark.parametrize("names", [IMAGENET, CIFAR])
def test_presets_that_share_a_folder_agree_on_every_name(names):
    specs = {}
    for study in map(preset, names):
        for name, spec in (study.named_attacks | study.models).items():
            assert specs.setdefault(name, spec) == spec


def test_cifar_models_are_trained_from_scratch_on_32_pixels():
    study = load_study("ft-table7")
    assert (study.data, study.train, study.size) == ("cifar10", "cifar10", 32)
    assert list(study.models) == [f"resnet{depth}" for depth in (18, 34, 50, 101, 152)]
    for name, spec in study.models.items():
        network = NamedNetwork.parse(spec)
        assert network.name == f"cifar-{name}"
        assert (network.pretrained, network.settings.size, network.settings.flip) == (
            False,
            None,
            True,
        )
        assert network.settings.epochs


@pytest.mark.parametrize(
    ("name", "surrogate", "attack", "column", "quoted"),
    [
        ("ft-table1", V3, "ft-fgsm", RESNET_V2, 35.9),
        ("ft-table1", V3, "ft-mi-fgsm:strategy=V", V4, 57.0),
        ("ft-table2", V4, "mi-fgsm", XCEPTION, 55.0),
        ("ft-table2", V4, "ft-mi-fgsm", XCEPTION, 64.4),
        ("ft-table3", RESNET_V2, "sim", V3, 62.6),
        ("ft-table3", RESNET_V2, "ft-sim", V3, 75.1),
        ("ft-table5", XCEPTION, "ft-admix", V3, 72.2),
        ("ft-table7", "resnet50", "ft-mi-fgsm", "resnet152", 83.8),
        ("ft-table8", "resnet152", "ft-sim", "resnet101", 73.9),
        ("ft-table9", "resnet152", "admix", "resnet101", 43.1),
        ("ft-figure4", V3, "ft-dim:m=9", "none", 65.3),
    ],
)
def test_figures_agree_with_the_papers_prose(name, surrogate, attack, column, quoted):
    assert figure(name, surrogate, attack, column) == quoted


@pytest.mark.parametrize(("name", "attack"), [("ft-table2", "ft-mi-fgsm"), ("ft-table3", "ft-sim")])
def test_strategy_iii_of_table_1_is_the_later_tables_attack(name, attack):
    for target in (V4, RESNET_V2, XCEPTION):
        assert figure("ft-table1", V3, attack, target) == figure(name, V3, attack, target)


def test_a_trained_folder_is_swapped_in_without_the_presets_training(tmp_path):
    assert load_study("ft-table7", swap={"resnet18": str(tmp_path)}).models[str(tmp_path)] == str(
        tmp_path
    )
