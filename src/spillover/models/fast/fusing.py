"""A bias or a batch norm, a residual sum and an activation as one step, on a GPU.

Apart, they take longer than the convolutions. A layer returns its output unfinished, and the
activation finishes it. Any other use finishes it in the plain way, so taps see what they always do.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from spillover.models.fast.folding import is_convolution, is_fixed_norm
from spillover.models.kernels import maps
from spillover.models.network import Network, copy_sharing_weights
from spillover.models.sites import Edit

_ACTIVATIONS: dict[Any, str] = {
    F.relu: "relu",
    torch.relu: "relu",
    F.relu6: "relu6",
    F.hardtanh: "relu6",
    F.silu: "silu",
    F.hardswish: "hardswish",
}


def fuse_activations(network: Network, sample: Tensor) -> None:
    """Defer only the layers whose output, on trial, went to an activation and nowhere else."""
    trial = copy_sharing_weights(network)
    layers = {
        path: layer
        for path, layer in trial.backbone.named_modules()
        if is_fixed_norm(layer) or (is_convolution(layer) and layer.bias is not None)
    }
    for layer in layers.values():
        _defer(layer)
    trial(sample.detach().requires_grad_(torch.is_grad_enabled()))
    for path, layer in layers.items():
        if vars(layer)["ends"] == {"fused"}:
            _defer(network.backbone.get_submodule(path))


def finished(features: Any) -> Any:
    return features.plainly() if type(features) is _Unfinished else features


def as_tapped(edit: Edit, features: Tensor) -> Tensor:
    """The edit gets plain features, and all of their gradient."""
    vars(features := finished(features)).pop("twin", None)
    return edit(features)


def _defer(layer: Any) -> None:
    layer.ends = set()
    if is_convolution(layer):
        layer.scale, layer.shift, layer.bias = None, layer.bias.detach().float(), None
        layer.register_forward_hook(_unfinished, prepend=True)
    else:
        layer.scale = (layer.running_var + layer.eps).rsqrt() * (
            layer.weight if layer.affine else 1
        )
        layer.shift = (layer.bias if layer.affine else 0) - layer.running_mean * layer.scale
        layer.__class__ = _DeferredNorm


def _unfinished(layer: nn.Module, _inputs: Any, raw: Tensor) -> Tensor:
    result = raw.as_subclass(_Unfinished)
    result.raw, result.layer = raw, layer
    return result if maps.fits(raw) else result.plainly()


class _DeferredNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Any:
        output = _unfinished(self, (), finished(input))
        # timm's holds an activation.
        for step in self.children():
            output = step(output)
        return output


class _Unfinished(Tensor):
    """raw · the layer's scale + its shift + a shortcut, not yet worked out."""

    raw: Tensor
    layer: Any
    shortcut: Any = None
    value: Tensor | None = None

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, options = args[0] if args else None, kwargs or {}
        if type(first) is cls and first.value is None:
            if func is Tensor.add_ and not options and first.takes(args[1]):
                first.shortcut = args[1]
                return first
            activation = _ACTIVATIONS.get(func)
            fusable = activation in maps.RECTIFIERS or first.shortcut is None
            limits = options.get("min_val", 0), options.get("max_val", 6)
            if activation and fusable and limits == (0, 6):
                return first.activated(activation, options.get("inplace", False))
        args, options = tree_map_only(cls, cls.plainly, (args, options))
        return func(*args, **options)

    def takes(self, term: Any) -> bool:
        if type(term) is _Unfinished:
            plain = term.value is None and term.shortcut is None and term.layer.scale is None
            term = term.raw if plain else None
        if type(term) is not Tensor or self.shortcut is not None or self.layer.scale is not None:
            return False
        return (term.shape, term.dtype) == (self.raw.shape, self.raw.dtype) and maps.fits(term)

    def activated(self, activation: str, in_place: bool) -> Tensor:
        shift, shortcut = self.layer.shift, self.shortcut
        if type(shortcut) is _Unfinished:
            shortcut.layer.ends.add("fused")
            shift, shortcut = shift + shortcut.layer.shift, shortcut.raw
        elif hasattr(shortcut, "twin") and not (shortcut._version or shortcut._backward_hooks):
            shortcut = shortcut.twin
        self.layer.ends.add("fused")
        output, twin = maps.finish(self.raw, self.layer.scale, shift, shortcut, activation)
        # For the next block's shortcut, unless the output is changed or hooked by then.
        vars(output)["twin"] = twin
        self.value = output if in_place else None
        return output

    def plainly(self) -> Tensor:
        if self.value is None:
            layer, raw = self.layer, self.raw
            layer.ends.add("plain")
            scaled = raw if layer.scale is None else raw * layer.scale[:, None, None]
            self.value = (scaled + layer.shift[:, None, None].to(scaled.dtype)).to(raw.dtype)
            if self.shortcut is not None:
                self.value += finished(self.shortcut)
        return self.value
