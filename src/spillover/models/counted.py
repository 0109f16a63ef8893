"""A surrogate as an ordinary torch module, for code that was not written as parts."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from spillover.models.network import Network, copy_sharing_weights
from spillover.models.surrogate import Surrogate

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")

_whole = ContextVar("within a whole pass", default=False)

Tally = Callable[[float], None]
"""Is told of passes through one network, summed over images. A forward run is half of one.
NaN stands for a layer that was called by itself, whose cost is not known."""


class CountedModule(nn.Module):
    """Takes images in [0, 1] and gives logits, on the fast copy and every core.

    Its layers are those of a private, plain copy. That copy runs in place of the fast one once a
    layer has been hooked or replaced, and for any gradient that is to be differentiated again.
    """

    def __init__(self, surrogate: Surrogate, tally: Tally, *, grey: bool = False) -> None:
        """If `grey`, it sees the mean of the channels, so that a step moves them all alike."""
        super().__init__()
        plain = copy_sharing_weights(surrogate.original)
        for layer in plain.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_pre_hook(
                    lambda *_: None if _whole.get() else tally(math.nan)
                )
        self._copies, self._grey = _Copies(surrogate, plain, _wiring(plain), tally), grey
        self._modules, self._parameters = plain.backbone._modules, plain.backbone._parameters
        self.training, self.num_classes = False, surrogate.class_count

    def __deepcopy__(self, _memo: Any) -> "CountedModule":
        return CountedModule(self._copies.surrogate, self._copies.tally, grey=self._grey)

    def forward(self, images: Tensor) -> Any:
        copies = self._copies
        count = _Count(copies.tally, len(images) * len(copies.surrogate.layouts))
        images = images.to(copies.surrogate.dtype)
        images = images.mean(1, keepdim=True).expand(-1, 3, -1, -1) if self._grey else images
        if _wiring(copies.plain) != copies.wiring:
            return _counted(copies.plain, images, count)
        if images.requires_grad and torch.is_grad_enabled():
            return _FastPass.apply(images, copies, count)
        fast, chunker = copies.surrogate.fast(), copies.surrogate.chunker
        images = images.detach()
        return torch.cat(list(chunker.map(lambda rows: fast(images[rows]), len(images))))


@dataclass(frozen=True)
class _Copies:
    surrogate: Surrogate
    plain: Network
    wiring: list[Any]
    tally: Tally


def _wiring(network: Network) -> list[Any]:
    return [
        (
            module,
            module.training,
            vars(module).get("forward"),
            *(len(vars(module)[h]) for h in _HOOKS),
        )
        for module in network.modules()
    ]


class _Count:
    """One forward run: half a pass, which its first backward run completes."""

    def __init__(self, tally: Tally, rows: int) -> None:
        self._tally, self._rows, self._runs = tally, rows, {"input": 0, "output": 0}
        tally(rows / 2)

    def backward(self, end: str) -> None:
        """A backward run may pass either end of the network, or both."""
        before = max(self._runs.values())
        self._runs[end] += 1
        if self._runs[end] > before:
            self._tally(self._rows if before else self._rows / 2)


def _counted(network: Network, images: Tensor, count: _Count) -> Tensor:
    if torch.is_grad_enabled():
        # The weights are frozen, so a hooked layer's gradient needs a graph from the images.
        images = images.clone().requires_grad_()
        images.register_hook(lambda _: count.backward("input"))
    token = _whole.set(True)
    try:
        logits: Tensor = network(images)
    finally:
        _whole.reset(token)
    if logits.requires_grad:
        logits.register_hook(lambda _: count.backward("output"))
    return logits


class _FastPass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, copies: _Copies, count: _Count) -> Tensor:
        fast = copies.surrogate.fast()

        @torch.enable_grad()
        def run(rows: slice) -> tuple[Tensor, Tensor]:
            inputs = images.detach()[rows].requires_grad_()
            return fast(inputs), inputs

        ctx.save_for_backward(images)
        ctx.copies, ctx.count = copies, count
        ctx.runs = list(copies.surrogate.chunker.map(run, len(images)))
        return torch.cat([logits for logits, _ in ctx.runs])

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> Any:
        if torch.is_grad_enabled():
            (images,) = ctx.saved_tensors
            logits = _counted(ctx.copies.plain, images, ctx.count)
            return *torch.autograd.grad(logits, images, slopes, create_graph=True), None, None
        ctx.count.backward("output")
        shares = slopes.split([len(logits) for logits, _ in ctx.runs])

        def run(numbers: slice) -> list[Tensor]:
            pairs = zip(ctx.runs[numbers], shares[numbers], strict=True)
            return [
                torch.autograd.grad(logits, inputs, share, retain_graph=True)[0]
                for (logits, inputs), share in pairs
            ]

        found = ctx.copies.surrogate.chunker.map(run, len(shares))
        return torch.cat([gradient for some in found for gradient in some]), None, None
