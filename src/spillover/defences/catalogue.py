"""The defences by name."""

from spillover.defences.base import Defence, NoDefence, Transparent
from spillover.defences.feature_distillation import FeatureDistillation
from spillover.defences.filters import BitDepth, Blur, Median
from spillover.defences.jpeg import Jpeg
from spillover.defences.nips_r3 import NipsR3
from spillover.defences.randp import RandP
from spillover.defences.smoothing import Smoothing
from spillover.errors import unknown
from spillover.specs import configure, split_settings

DEFENCES: dict[str, Defence] = {
    "none": NoDefence(),
    "randp": RandP(),
    "jpeg": Jpeg(),
    "feature-distillation": FeatureDistillation(),
    "smoothing": Smoothing(),
    "nips-r3": NipsR3(),
    "median": Median(),
    "blur": Blur(),
    "bit-depth": BitDepth(),
}


def parse_defence(spec: str) -> Defence:
    """The defence that a spec such as `jpeg:quality=75` names."""
    name, settings = split_settings(spec)
    if name.lower() not in DEFENCES:
        hint = "Write settings as name:key=value." if ":" in name or "=" in name else ""
        raise unknown("defence", name, DEFENCES, hint)
    return configure(DEFENCES[name.lower()], settings, spec)


def is_opaque(spec: str) -> bool:
    """Whether no attack can go through it."""
    return not isinstance(parse_defence(spec), Transparent)
