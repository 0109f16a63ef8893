"""From a model's spec, or the caller's object, to its source."""

from pathlib import Path
from typing import Any

from spillover.models.ensemble import Ensemble
from spillover.sources.encoders.embed import EmbedSource
from spillover.sources.encoders.zero_shot import ZeroShotSource
from spillover.sources.endpoints.source import EndpointSource
from spillover.sources.interface import Source
from spillover.sources.kinds.ensemble import Joined
from spillover.sources.kinds.folder import FolderSource
from spillover.sources.kinds.foreign import refuse_foreign_file, why_not_a_model
from spillover.sources.kinds.hog import HogSource
from spillover.sources.kinds.hub import HubSource
from spillover.sources.kinds.live import Live
from spillover.sources.kinds.onnx import OnnxFile
from spillover.sources.kinds.pickle import PickleFile
from spillover.sources.kinds.plugin import PluginSource
from spillover.sources.kinds.program import ProgramFile
from spillover.sources.kinds.skops import SkopsFile
from spillover.sources.language.chat import ChatSource
from spillover.sources.language.local import LocalSource
from spillover.support.errors import InputError
from spillover.support.specs import split_members, split_settings
from spillover.support.user_code.neighbours import forget_neighbours

KINDS: list[type[Source]] = [
    ZeroShotSource,
    EmbedSource,
    LocalSource,
    ChatSource,
    EndpointSource,
    HogSource,
    PluginSource,
    OnnxFile,
    SkopsFile,
    ProgramFile,
    PickleFile,
    FolderSource,
]
"""Tried in this order. A name that none of them knows is looked for on the hubs."""


def parse_source(model: Any, *, trust_pickle: bool = False) -> Source:
    if isinstance(model, Source):
        return model
    if not isinstance(model, str):
        return Live(model)
    if len(members := split_members(model)) > 1:
        return Joined(tuple(_ready_member(member, trust_pickle) for member in members))
    for kind in KINDS:
        if source := kind.parse(model, trust_pickle=trust_pickle):
            return source
    refuse_foreign_file(name := split_settings(model)[0])
    if source := HubSource.parse(model, trust_pickle=trust_pickle):
        return source
    raise InputError(why_not_a_model(name))


def load_model(spec: str | Path) -> Any:
    """Load a model by name, as a torch module that takes N×3×H×W images in [0, 1].

    `spec` is a timm name, `torchvision:NAME`, `hf:OWNER/NAME`, a folder from `spillover train`, or
    `file.py:name`, which gives that object as it is; `a+b` is an ensemble. A named model resizes
    and normalises images itself.

        >>> model = load_model("resnet50.a1_in1k")
    """
    forget_neighbours()
    models = [parse_source(member).as_given() for member in split_members(str(spec))]
    return Ensemble(models) if models[1:] else models[0]


def _ready_member(spec: str, trust_pickle: bool) -> Source:
    source = parse_source(spec, trust_pickle=trust_pickle)
    if source.needs_training:
        raise InputError(
            f"{spec} has to be trained first. Use `spillover train`, and join its folder."
        )
    return source
