"""Further measures of how visible a change is: LPIPS, or the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor

from spillover.models.classifier import trial_images
from spillover.models.network import size_of
from spillover.study.store.folder import DISTANCES_SCHEMA
from spillover.support.errors import InputError, ModelError, describe, import_extra, unknown
from spillover.support.specs import configure, split_settings
from spillover.support.storage import key_of
from spillover.support.user_code.fingerprint import fingerprint
from spillover.support.user_code.plugins import Plugin

_TAKEN = {*DISTANCES_SCHEMA.names, "n", "linf_max", "l2_max", "unchanged", "dead_gradients"}

Measure = Callable[[Tensor, Tensor], Any]
"""From clean and changed N×3×H×W images in [0, 1], to a number for each."""


@dataclass(frozen=True)
class Lpips:
    """Zhang et al., "The Unreasonable Effectiveness of Deep Features as a Perceptual Metric"."""

    net: Literal["alex", "vgg", "squeeze"] = "alex"

    def __call__(self, clean: Tensor, changed: Tensor) -> Any:
        metric = _lpips(self.net, clean.device)
        metric.reset()
        metric.update(clean, changed)
        return metric.compute()


@cache
def _lpips(net: str, device: torch.device) -> Any:
    library = import_extra("torchmetrics.image.lpip", "lpips")
    try:
        metric = library.LearnedPerceptualImagePatchSimilarity(net, "none", normalize=True)
    except OSError as error:
        raise InputError(
            f"torchvision's weights for lpips:net={net} could not be downloaded "
            f"({describe(error)[:160]}). Check the connection."
        ) from error
    return metric.to(device)


def parse_measure(spec: Any) -> Measure:
    if isinstance(spec, str):
        name, settings = split_settings(spec)
        if name.lower() == "lpips":
            return configure(Lpips(), settings, spec)
        if not (plugin := Plugin.parse(spec)):
            raise unknown("measure", name, ["lpips"], "Name your own as file.py:name.")
        spec = plugin.load(keep_module=True)
    if not callable(spec):
        raise InputError(f"{spec!r} is not a measure. Give a function of clean and changed images.")
    measure: Measure = spec
    return measure


def measure_key(name: str, measure: Measure, sample: Tensor, device: torch.device) -> str:
    """It is tried here, so that a fault shows before any long work."""
    if name.lower() in _TAKEN:
        raise InputError(f"The results have a column named {name} already. Rename the measure.")
    code, images = fingerprint(measure), trial_images(size_of(sample)).to(device)
    return key_of(code, [f"{x:.3g}" for x in measured(name, measure, images[-2:], images[:2])])


def measured(name: str, measure: Measure, clean: Tensor, changed: Tensor) -> list[float]:
    try:
        with torch.no_grad():
            values = torch.as_tensor(measure(clean.clone(), changed.clone())).flatten().float()
    except (InputError, ModelError):
        raise
    except Exception as error:
        raise InputError(f"The measure {name} failed ({describe(error)[:300]}). Fix it.") from error
    if len(values) != len(clean):
        raise InputError(
            f"The measure {name} gave {len(values)} values for {len(clean)} images. Give one each."
        )
    return values.tolist()
