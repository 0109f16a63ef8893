"""A list is never read as one number, and a fraction always is."""

import re
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spillover as sp
from spillover.attacks.catalogue import parse_attack
from spillover.defences.catalogue import parse_defence
from spillover.sources.tensor_input import TensorSettings
from spillover.support.specs import configure, split_settings
from spillover.threats.budgets import parse_eps

SPELLINGS = ["[{},{}]", "({}, {})", "{{{},{}}}", "[{} {}]", "{};{}", "{} {}", "{},{}", "{}, {}"]


@dataclass(frozen=True)
class Own:
    share: float = 0.5
    file: str = ""


def configured(defaults, spec):
    return configure(defaults, split_settings(spec)[1], spec)


def advised(parse, spec):
    """The specs that the refusal suggests."""
    with pytest.raises(sp.InputError, match=r"takes one value.*repeat") as refusal:
        parse(spec)
    return re.findall("'([^']*)'", str(refusal.value))[1:]


@pytest.mark.parametrize("spelling", [*SPELLINGS, "{}/{}", "{} / {}", "{}|{}"])
@pytest.mark.parametrize(
    ("parse", "spec", "values"),
    [
        (parse_attack, "dim:p={}", ("0.1", "0.2")),
        (parse_attack, "dim:rate=1.2,p={},steps=3", ("0.5", "1")),
        (parse_attack, "dim:p={}", ("0", "1")),
        (parse_attack, "ft:r={}", ("2", "4")),
        (parse_attack, "ft:r={}", ("3", "5")),
        (parse_attack, "ft:r={}", ("5", "10")),
        (parse_attack, "mi-fgsm:mu={}", ("0.5", "2")),
        (parse_attack, "mi-fgsm:mu={}", ("0", "5")),
        (parse_attack, "ce:temperature={}", ("10", "100")),
        (parse_attack, "ft:strategy=V,s={}", ("-1", "-2")),
        (parse_attack, "bim:steps={}", ("1", "10")),
        (parse_defence, "blur:sigma={}", ("1.5", "3")),
        (parse_defence, "jpeg:quality={}", ("50", "75")),
        (lambda spec: configured(Own(), spec), "own:share={}", (".1", ".2")),
    ],
)
def test_a_list_is_refused_with_specs_that_work(parse, spec, values, spelling):
    specs = advised(parse, spec.format(spelling.format(*values)))
    assert specs == [spec.format(value) for value in values]
    assert parse(specs[0]) != parse(specs[1])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_list_of_fractions(spelling):
    spec = "bim:step=" + spelling.format("1/255", "2/255")
    assert advised(parse_attack, spec) == ["bim:step=1/255", "bim:step=2/255"]


@pytest.mark.parametrize(
    "spec",
    [
        *("dim:background=[grey,black]", "dim:background=grey/black", "dim:background=grey,black"),
        *("ft:strategy=I;II", "affine:flip=true false", "fia:site=[layer1,layer2]"),
        *("dim:p=0.1/0.2/0.3", "dim:p=0.1,p=0.2", "through:defence=[jpeg,blur]"),
    ],
)
def test_other_lists_are_told_to_repeat(spec):
    with pytest.raises(sp.InputError, match="repeat the whole spec"):
        parse_attack(spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("dim:p=0.1;rate=1.2", "put commas between"),
        ("dim:p=0.1 rate=1.2", "put commas between"),
        ("dim:p=0.5/2", "should be one number"),
        ("dim:p=1/0", "takes one value"),
        ("dim:p=3/2", "less than or equal to 1"),
        ("affine:degrees=180/360", "should be one number"),
        ("bim:step=1e999999999/255", "should be one number"),
    ],
)
def test_what_is_neither(spec, message):
    with pytest.raises(sp.InputError, match=message):
        parse_attack(spec)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *[("step=1.6/255", 16 / 2550), ("step=2 / 255.0", 2 / 255), ("step=5/255", 5 / 255)],
        *[("relative_step=1/8", 1 / 8), ("mu=1/2", 0.5), ("p=1/3", 1 / 3), ("p=3/4", 0.75)],
        *[("rate=340/299", 340 / 299), ("rate=12/10", 1.2), ("p=5/10", 0.5), ("p=2/4", 0.5)],
        *[("relative_step=2.5/10", 0.25), ("relative_step=3/8", 0.375), ("mu=9/10", 0.9)],
        ("step=0.03/10", 0.003),
    ],
)
def test_fractions(setting, value):
    spec = f"dim:{setting.partition('=')[0]}={value!r}"
    assert parse_attack(f"dim:{setting}") == parse_attack(spec)


def test_text_and_settings_of_several_numbers_keep_their_slashes():
    assert configured(Own(), "own:file=my masks/a.png,share=1/4") == Own(0.25, "my masks/a.png")
    assert parse_attack("fia:site=layer2|middle").parts[0].site == "layer2|middle"
    found = configured(TensorSettings(), "m.onnx:mean=1/2/3,scale=1/127.5")
    assert (found.mean, found.scale) == ((1, 2, 3), 1 / 127.5)
    for mean in ("[0.4, 0.5, 0.6]", "0.4,0.5,0.6", "0.4 0.5 0.6"):
        with pytest.raises(sp.InputError, match=r"mean=0\.4/0\.5/0\.6"):
            configured(TensorSettings(), f"m.onnx:mean={mean},bgr=true")


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    "eps",
    [
        "4/8",
        "3/5",
        "0.03/0.06",
        "4/8/255",
        "4,8/255",
        "4/255,8/255",
        "[0.1 0.2]",
        "0.5/1",
        "4/2",
        "5/10",
    ],
)
def test_a_list_of_budgets_is_refused(eps, norm):
    with pytest.raises(sp.InputError, match="repeat the option"):
        parse_eps(eps, norm)


def test_other_fractions():
    assert (parse_eps("3/100", "linf"), parse_eps("3/2", "l2")) == (0.03, 1.5)
    assert configured(Own(), "own:share=3/10").share == 0.3


@given(st.integers(1, 254), st.sampled_from(["{}/255", " {} / 255 ", "{}.0/255.", "{}e0/255"]))
def test_every_level_is_a_budget(level, spelling):
    assert parse_eps(spelling.format(level), "linf") == level / 255


@given(st.text("0123456789./,;[]()e- =p", max_size=12))
def test_any_value_is_read_or_refused(value):
    try:
        found = parse_attack(f"dim:p={value}").parts[0].p
    except sp.InputError:
        return
    numerator, _, denominator = value.partition("/")
    assert found == pytest.approx(float(numerator) / float(denominator or 1))
