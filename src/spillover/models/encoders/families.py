"""Families of pretrained encoders, within which attacks carry over unusually well."""

import re

from torch import nn

# Looked for in a transformers model's type, or in a timm model's name and tag.
_FAMILIES = {
    "SigLIP": r"siglip|^(idefics[23]|smolvlm)_vision",
    "CLIP": r"clip",
    "DINO": r"dino",
    "MAE": r"(^|[._])mae($|[._])",
}


def families_in(network: nn.Module) -> frozenset[str]:
    """The families of the encoders anywhere inside it, as far as their libraries name them."""
    names = {_name_of(module) for module in network.modules()}
    return frozenset(
        family for family, sign in _FAMILIES.items() if any(re.search(sign, n) for n in names)
    )


def _name_of(module: nn.Module) -> str:
    own = vars(module)
    if isinstance(timms := own.get("pretrained_cfg"), dict):
        return f"{timms.get('architecture')}.{timms.get('tag')}"
    return str(getattr(own.get("config"), "model_type", ""))
