import numpy as np
import pytest
import torch

import spillover as sp
import tiny


def test_objects_of_one_class_are_numbered_and_each_keeps_one_name():
    study = sp.Study(data="photos", surrogates=[tiny.first], targets=[tiny.second, tiny.first])
    assert study.models == {"Matcher": tiny.first, "Matcher 2": tiny.second}
    assert list(study.named_targets) == ["Matcher 2", "Matcher"]


def test_one_name_for_two_models_is_refused():
    with pytest.raises(sp.InputError, match="both called 'mine'"):
        sp.Study(data="photos", surrogates={"mine": tiny.first}, targets={"mine": tiny.second})


def test_values_come_as_python_programs_hold_them():
    study = sp.Study(
        data="photos",
        surrogates="resnet18",
        attacks={"fgsm", "bim"},
        eps=np.array([4, 8]) / 255,
        seeds=np.arange(2),
        defences=None,
        device=torch.device("cpu"),
    )
    assert (study.attacks, study.budgets) == (["bim", "fgsm"], [4 / 255, 8 / 255])
    assert (study.seeds, study.all_defences, study.device) == ([0, 1], ["none"], "cpu")


@pytest.mark.parametrize("field", ["defended", "allow_chance"])
def test_settings_for_some_models_name_only_the_studys(field):
    with pytest.raises(sp.InputError, match="Did you mean 'resnet18'"):
        sp.Study(data="photos", surrogates="resnet18", **{field: ["resnet81"]})


@pytest.mark.parametrize(
    "setting",
    [{"size": [8, 12]}, {"allow_chance": ["net"]}, {"defended": "net"}, {"drop_earlier": True}],
)
def test_a_setting_without_an_option_is_repeated_in_python(setting):
    command = sp.Study(data="photos", surrogates="net", **setting).command("out")
    assert command.startswith("sp.run(")
    assert f"{next(iter(setting))}=" in command


def test_workers_have_a_limit():
    with pytest.raises(sp.InputError, match=r"workers.*1024"):
        sp.Study(data="photos", surrogates=["resnet18"], workers=100_000)


def test_an_attacks_settings_are_recorded_as_values(run):
    sets = run(attacks=["dim:p=0.25,steps=2"]).manifest.sets
    (settings,) = (record.settings for record in sets if record.kind == "attack")
    assert (settings["dim.p"], settings["loop.steps"]) == (0.25, 2)
