"""Other backward passes through vision transformers. None adds a pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from spillover.attacks.parts import Rows
from spillover.attacks.taps.backward import BackwardTap, rewired
from spillover.models.sites import Place, Site, SiteMap
from spillover.support.specs import Probability

_QUERIES = ("qkv", "q_proj", "query")
_PROJECTIONS = (*_QUERIES, "k_proj", "key", "v_proj", "value")
_MLPS = ("mlp", "intermediate")
NEEDS = "the attention layers of a vision transformer from timm or Hugging Face"


def _attention_layers(layout: SiteMap) -> list[str]:
    return [
        path
        for path in layout.modules
        if any(f"{path}.{name}" in layout.modules for name in _QUERIES)
    ]


def _within(parent: str, paths: list[str]) -> list[str]:
    return [path for path in paths if not parent or path.startswith(f"{parent}.")]


def blocks_in(layout: SiteMap) -> list[tuple[str, str, str]]:
    """Each block's attention layer, and the modules that end its attention and its MLP.

    There are none if attention works on windows, which makes several rows of each image.
    """
    blocks = []
    for path in (layers := _attention_layers(layout)):
        inside = [
            at for at, call in enumerate(layout.calls) if f"{call.path}.".startswith(f"{path}.")
        ]
        if not inside:
            continue
        end, *later = layout.calls[inside[-1] :]
        if end.path.rpartition(".")[2] in _PROJECTIONS:
            # Some Hugging Face blocks keep the output projection apart.
            end = next((call for call in later if call.linear), end)
        if end.output_shape[0] != 1:
            return []
        mlp = next((call for call in later if call.path.rpartition(".")[2] in _MLPS), None)
        # Anything of that name elsewhere, such as a classifier, is not this block's.
        if mlp and _within(mlp.path.rpartition(".")[0], layers) == [path]:
            blocks.append((path, end.path, _end_of_mlp(layout, mlp.path)))
    return blocks


@dataclass(frozen=True)
class PNA(BackwardTap):
    """No gradient flows through the attention probabilities.

    Wei et al., "Towards Transferable Adversarial Attacks on Vision Transformers".
    """

    needs = NEEDS

    def sites_in(self, layout: SiteMap) -> list[Site]:
        return [layout.site(path, at="attention") for path in _attention_layers(layout)]

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        return features.detach()


@dataclass(frozen=True)
class TGR(BackwardTap):
    """Scales three gradients in each block, and zeroes their extreme tokens in each channel.

    They are the ones that its authors' hooks reach: at the attention scores before the softmax,
    where a head is a channel and an extreme entry loses its row and column, and at the outputs of
    Q, K and V and of the MLP. With `at=input`, they are at the attention probabilities and at the
    inputs of those layers.

    Zhang et al., "Transferable Adversarial Attacks on Vision Transformers with Token Gradient
    Regularization".
    """

    attention: Probability = 0.25
    qkv: Probability = 0.75
    mlp: Probability = 0.5
    at: Literal["output", "input"] = "output"

    needs = NEEDS

    def sites_in(self, layout: SiteMap) -> Iterator[Site]:
        called = {call.path for call in layout.calls}
        for path in (layers := _attention_layers(layout)):
            projections = [f"{path}.{name}" for name in _PROJECTIONS if f"{path}.{name}" in called]
            # BEiT and others use the projection's weights without calling it.
            if self.at == "output" and projections:
                yield from (_token_site(layout, each, "output") for each in projections)
            else:
                yield _token_site(layout, path, "input")
            yield layout.site(path, at="attention")
        for path in layout.modules:
            if layers and path in called and path.rpartition(".")[2] in _MLPS:
                end = _end_of_mlp(layout, path) if self.at == "output" else path
                yield _token_site(layout, end, self.at, in_mlp=True)

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        site = rows.site
        if isinstance(site, _TokenSite):
            scale = self.mlp if site.in_mlp else self.qkv
            # A copy, since the next layer may work in place.
            return rewired(
                features, lambda g: scale * _without_extreme_tokens(g, site.channels), torch.clone
            )
        if self.at == "input":
            return rewired(features, self._attention_gradient)
        # The softmax's own step backward gives the scores' gradient. PNA leaves no such step.
        if softmax := features.grad_fn:
            softmax.register_hook(lambda found, _: (self._attention_gradient(found[0]),))
        return features

    def _attention_gradient(self, gradient: Tensor) -> Tensor:
        return self.attention * _without_extreme_pairs(gradient)


@dataclass(frozen=True)
class _TokenSite(Site):
    in_mlp: bool = False
    channels: int = -1
    """Their axis."""


def _token_site(layout: SiteMap, path: str, at: Place, in_mlp: bool = False) -> Site:
    layers = (m for m in layout.modules[path].modules() if isinstance(m, nn.Linear | nn.Conv2d))
    channels = 1 if isinstance(next(layers, None), nn.Conv2d) else -1
    return _TokenSite(layout.site(path).path, 0, at, in_mlp, channels)


def _end_of_mlp(layout: SiteMap, path: str) -> str:
    """Some Hugging Face blocks keep an MLP's second layer apart, with the residual sum."""
    second = path.removesuffix("intermediate") + "output.dense"
    return second if second in layout.modules else path


def _extremes(values: Tensor, dim: int) -> Tensor:
    if values.is_cpu:
        # NumPy searches with vectors, and torch a value at a time.
        wide = (
            values.detach()
            .movedim(dim, -1)
            .to(torch.promote_types(values.dtype, torch.float32))
            .contiguous()
            .numpy()
        )
        return torch.from_numpy(np.stack([wide.argmax(-1), wide.argmin(-1)], dim))
    return torch.cat([values.argmax(dim, keepdim=True), values.argmin(dim, keepdim=True)], dim)


def _without_extreme_tokens(gradient: Tensor, channels: int) -> Tensor:
    moved = gradient.movedim(channels, -1)
    tokens = moved.flatten(1, -2)
    return tokens.scatter(1, _extremes(tokens, 1), 0).reshape(moved.shape).movedim(-1, channels)


def _without_extreme_pairs(gradient: Tensor) -> Tensor:
    places, width = _extremes(gradient.flatten(-2), -1), gradient.shape[-1]
    rows = torch.ones_like(gradient[..., 0]).scatter_(-1, places // width, 0)
    columns = torch.ones_like(gradient[..., 0, :]).scatter_(-1, places % width, 0)
    return gradient * rows[..., None] * columns[..., None, :]
