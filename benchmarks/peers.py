"""Each attack in the other libraries that have it, set up to take as many passes as ours.

    pip install adversarial-robustness-toolbox foolbox torchattack
    pip install --no-deps torchattacks

A library that is not installed is left out. Every attack takes few steps and samples, since the
time of one pass does not depend on their number.
"""

from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec

import torch

SMALL = "resnet18.a1_in1k"
VIT = "vit_small_patch16_224.augreg_in21k_ft_in1k"


@dataclass(frozen=True)
class Case:
    """Our spec, and each library's class with its options."""

    spec: str
    classes: dict[str, str]
    options: dict[str, dict] = field(default_factory=dict)
    stacked: int = 1
    """The copies of an image that the peer puts in one batch."""
    network: str = SMALL
    eps: float = 16 / 255


def _both(name):
    return {"torchattacks": name, "torchattack": name}


def _only(spec, name, stacked=1, network=SMALL, **options):
    return Case(spec, {"torchattack": name}, {"torchattack": options}, stacked, network)


# For attacks that stop at an image once it fools the model.
_HARMLESS = 1e-6
_MIDDLE = {"feature_layer_cfg": "backbone.layer2"}
_MOMENTUM = {"foolbox": "LinfMomentumIterativeFastGradientMethod", "art": "MomentumIterativeMethod"}
_SAMPLES = {"torchattacks": {"N": 2}, "torchattack": {"n": 2}}
MI_FGSM = Case("mi-fgsm", _both("MIFGSM") | _MOMENTUM)
CASES = [
    Case("pgd", _both("PGD") | {"foolbox": "LinfPGD", "art": "ProjectedGradientDescent"}),
    MI_FGSM,
    Case("ni-fgsm", _both("NIFGSM")),
    Case("dim", _both("DIFGSM")),
    Case("tim", _both("TIFGSM")),
    Case("sim:scales=3", _both("SINIFGSM"), {"torchattacks": {"m": 3}}),
    Case("vmi:samples=2", _both("VMIFGSM"), _SAMPLES),
    Case("vni:samples=2", _both("VNIFGSM"), _SAMPLES),
    _only("admix:partners=1", "Admix", 5, size=1),
    _only("ssm:copies=2", "SSA", num_spectrum=2),
    _only("bsr:copies=2", "BSR", 2, num_scale=2),
    _only("sgm", "SGM", hook_cfg="resnet50"),
    _only("fia:points=2", "FIA", num_ens=2, **_MIDDLE),
    _only("naa:points=2", "NAA", num_ens=2, **_MIDDLE),
    _only("bfa:points=1,site=layer2", "BFA", num_ens=1, **_MIDDLE),
    _only("ilpd", "ILPD", **_MIDDLE),
    _only("bpa", "BPA"),
    Case("apgd", {"torchattacks": "APGD"}, eps=_HARMLESS),
    Case("square", {"torchattacks": "Square"}, eps=_HARMLESS),
    _only("pna", "PNAPatchOut", network=VIT, hook_cfg="vit_base_patch16_224"),
    _only("tgr", "TGR", network=VIT, hook_cfg="vit_base_patch16_224"),
]


def installed(case):
    return [library for library in case.classes if find_spec(library)]


def peer_attack(library, case, model, like, steps):
    """A function from a batch of images like `like`, and their labels, to adversarial images."""
    name, options, eps = case.classes[library], case.options.get(library, {}), case.eps
    if library == "foolbox":
        foolbox = import_module(library)
        wrapped = foolbox.PyTorchModel(model, (0, 1), next(model.parameters()).device)
        attack = getattr(foolbox.attacks, name)(steps=steps)
        return lambda x, y: attack.run(wrapped, x, y, epsilon=eps)
    if library == "art":
        wrapper = import_module("art.estimators.classification").PyTorchClassifier
        loss = torch.nn.CrossEntropyLoss()
        wrapped = wrapper(model, loss, tuple(like.shape[1:]), 1000, clip_values=(0, 1))
        options = {"eps_step": eps / steps, "max_iter": steps, "verbose": False}
        make = getattr(import_module("art.attacks.evasion"), name)
        attack = make(wrapped, eps=eps, batch_size=len(like), **options)
        return lambda x, y: attack.generate(x.cpu().numpy(), y.cpu().numpy())
    if name in ("NAA", "BFA"):
        # These two need a graph from before their layer, which a frozen model does not give.
        list(model.backbone.layer1.parameters())[-1].requires_grad_()
    if name in ("BPA", "PNAPatchOut", "TGR"):
        # These look for layers by name, and hook attention that is not fused.
        model = model.backbone
        for block in getattr(model, "blocks", ()):
            block.attn.fused_attn = False
    schedule = {"Square": {"n_queries": steps}, "APGD": {"steps": steps}}
    options = options | schedule.get(name, {"alpha": eps / steps, "steps": steps})
    return getattr(import_module(library), name)(model, eps=eps, **options)
