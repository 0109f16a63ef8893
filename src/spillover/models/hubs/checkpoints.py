"""Files of weights alone, read without running anything that they name."""

import argparse
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from spillover.support.errors import InputError, describe

Weights = dict[str, Tensor]

# Where training scripts keep them. A moving average comes first, as in timm.
_INSIDE = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")


def read_weights(file: Path) -> Weights:
    try:
        if file.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(file)
        # timm's training script saves its options.
        with torch.serialization.safe_globals([argparse.Namespace]):
            stored = torch.load(file, "cpu", weights_only=True)
        inner = next(
            (stored[key] for key in _INSIDE if isinstance(stored.get(key), Mapping)), stored
        )
        return {key: value for key, value in inner.items() if isinstance(value, Tensor)}
    except Exception as error:  # A damaged file raises many types.
        raise InputError(
            f"{file} cannot be read as weights alone ({describe(error)[:120]}). Nothing in it was "
            "run. Check the path, or save the network's state_dict() by itself."
        ) from error


def head_of(network: nn.Module, wider: nn.Module) -> list[str]:
    """The weights whose shapes depend on the number of classes."""
    others = wider.state_dict()
    return [key for key, value in network.state_dict().items() if value.shape != others[key].shape]


def named_as_in(network: nn.Module, weights: Weights, file: Path, name: str) -> Weights:
    """Without the prefix of a wrapper, such as `module.`."""
    own = list(network.state_dict())
    learned = [key for key, _ in network.named_parameters()]
    for prefix in [key.removesuffix(learned[0]) for key in weights if key.endswith(learned[0])]:
        inside = {
            key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)
        }
        extra = [key for key in inside if key not in own and key.endswith("weight")]
        if inside.keys() >= set(learned) and all("aux" in key.lower() for key in extra):
            return {key: value for key, value in inside.items() if key in own}
    raise InputError(
        f"The weights in {file} are not those of {name}: their names differ. Name the network "
        "that they were trained in, or build it in a Python file, named as file.py:name."
    )


def fill(network: nn.Module, weights: Weights, file: Path, name: str) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights in {file} do not fit {name} ({describe(error)[:300]}). Name the network "
            "that they were trained in, with its size= if that was not the usual one."
        ) from error
