"""The fast copy of a network: rewrites that are each checked against the original."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.models.ensemble import members_of
from spillover.models.fast.elementwise import kernels_on_trial
from spillover.models.fast.folding import fold_batch_norms
from spillover.models.fast.fusing import as_tapped, fuse_activations
from spillover.models.fast.graphs import Replays, can_be_replayed
from spillover.models.fast.layout import use_channels_last
from spillover.models.fast.packing import pack_weights
from spillover.models.fast.rectifiers import mask_rectifiers
from spillover.models.fast.smooth import has_smooth_activations, keep_slopes
from spillover.models.fast.windows import slide_windows
from spillover.models.kernels.direct import has_onednn, linear
from spillover.models.kernels.maps import has_triton
from spillover.models.kernels.switch import own_kernels
from spillover.models.network import Network, Size, copy_sharing_weights, resize, size_of
from spillover.models.runtime.devices import fast_at_bfloat16, has_tf32, rounding
from spillover.models.sites import Edit, Site, editing
from spillover.support.randomness import private_global_state


@dataclass(frozen=True)
class _Tolerance:
    logit_error: float
    gradient_cosine: float


# Rounding flips some ReLUs and max-pool winners, so gradients agree less closely than logits: in
# bfloat16, a sound copy of ResNet-50 reaches a cosine of about 0.75.
_FLOAT32 = _Tolerance(logit_error=1e-3, gradient_cosine=0.99)
_BFLOAT16 = _Tolerance(logit_error=0.2, gradient_cosine=0.5)

_TF32 = "TF32"

Rewrites = dict[str, Callable[[Network], None]]


class FastNetwork:
    """Lends each thread a copy of its own, since hooks and some modules keep state."""

    def __init__(self, network: Network, rewrites: list[str], skipped: dict[str, str]) -> None:
        self._network = network
        self._idle: list[Network] = []
        self.rewrites = rewrites
        self.skipped = skipped
        """Why each of the other rewrites was left out."""
        self.members = len(members_of(network))
        self._replays = Replays() if network.mean.is_cuda and can_be_replayed(network) else None

    def __str__(self) -> str:
        precision = str(self._network.mean.dtype).removeprefix("torch.")
        rounded = "bfloat16" in self.rewrites
        used = ", ".join(self.rewrites if rounded else [precision, *self.rewrites])
        skipped = ", ".join(f"{name} ({cause})" for name, cause in self.skipped.items())
        return f"{used}; skipped: {skipped}" if skipped else used

    def __call__(
        self, images: Tensor, edits: Sequence[tuple[Site, Edit]] = (), size: Size | None = None
    ) -> Tensor:
        """The logits, with the features at each site passed through its edit."""
        with self.edited(edits) as network:
            if self._replays and not edits:
                if network.processor is None:
                    images = resize(images, size or network.input_size)
                    size = size_of(images)
                return self._replays(partial(network, size=size), images)
            logits: Tensor = network(images, size)
        return logits

    def arithmetic(self) -> AbstractContextManager[None]:
        """To hold around its passes, forward and backward."""
        return rounding(_TF32 in self.rewrites)

    @contextmanager
    def edited(self, edits: Sequence[tuple[Site, Edit]]) -> Iterator[Network]:
        tapped = [(site, partial(as_tapped, edit)) for site, edit in edits]
        with self.borrowed() as network, editing(network, tapped):
            yield network

    @contextmanager
    def borrowed(self) -> Iterator[Network]:
        try:
            network = self._idle.pop()
        except IndexError:
            network = copy_sharing_weights(self._network)
        try:
            yield network
        finally:
            self._idle.append(network)


@private_global_state()
def accelerate(
    original: Network,
    sample: Tensor,
    *,
    bfloat16: bool = False,
    gradients: bool = True,
    head: Collection[str] = (),
    tapped: Collection[str] = (),
) -> FastNetwork:
    """A faster copy of a frozen network, with the rewrites that hold for it.

    Its trials take none of the draws of the work that first needs it.
    The layer at each path in `head` stays in float32; `tapped` modules are not folded.
    """
    exact: Rewrites = {
        "folded batch norm": lambda network: fold_batch_norms(network, sample, tapped),
        "channels last": use_channels_last,
    }
    packing: Rewrites = {"packed weights": pack_weights} if has_onednn() or sample.is_cuda else {}
    if gradients and sample.is_cpu and own_kernels():
        exact["ReLU masks"] = mask_rectifiers
        if has_smooth_activations(original):
            exact["kept slopes"] = keep_slopes
    if sample.is_cuda and own_kernels() and has_triton(sample.device):
        exact["fused activations"] = lambda network: fuse_activations(network, sample)
        exact["sliding windows"] = slide_windows
    if bfloat16 and sample.dtype == torch.float32 and fast_at_bfloat16(sample.device):
        rounded: Rewrites = {"bfloat16": lambda network: _use_bfloat16(network, head)}
        stages = [(exact, _FLOAT32), (rounded | packing, _BFLOAT16)]
    else:
        stages = [(exact | packing if sample.is_cpu else exact, _FLOAT32)]

    expected = _behaviour(original, sample, gradients)
    best = original
    kept: list[str] = []
    skipped: dict[str, str] = {}

    def adopt(rewrites: Rewrites, tolerance: _Tolerance) -> str | None:
        """Keep the rewrites, or say why not."""
        nonlocal best
        try:
            candidate = copy_sharing_weights(best)
            for rewrite in rewrites.values():
                rewrite(candidate)
            with kernels_on_trial(), rounding(_TF32 in rewrites):
                found = _behaviour(candidate, sample, gradients)
            if gradients and "bfloat16" in rewrites:
                # With no gradient to take, a module may go a way that autocast does not cover.
                candidate(sample)
            if not _agree(found, expected, tolerance):
                return "results differed"
        except OSError:
            # A full disk says nothing about the rewrite, and must not change the arithmetic.
            raise
        except Exception as error:
            # Its text may be private, and this goes into reports.
            return f"raised {type(error).__name__}"
        best = candidate
        kept.extend(rewrites)
        return None

    for rewrites, tolerance in stages:
        if adopt(rewrites, tolerance) is not None:
            for name, rewrite in rewrites.items():
                if cause := adopt({name: rewrite}, tolerance):
                    skipped[name] = cause
    if "bfloat16" in skipped and has_tf32(sample.device):
        adopt({_TF32: lambda _network: None}, _BFLOAT16)
    return FastNetwork(best, kept, skipped)


def _use_bfloat16(network: Network, heads: Collection[str]) -> None:
    """Autocast picks each operation's type; weights are cast here once, not at every call."""
    for member in members_of(network):
        member.autocasts = True
    for path, module in network.backbone.named_modules():
        if getattr(module, "fused_attn", False) is True and network.mean.is_cpu:
            # timm's switch. A CPU's fused kernel goes backward at under half the plain speed.
            vars(module)["fused_attn"] = False
        if path in heads and type(module) is nn.Linear:
            module.__class__ = _Float32Linear
        elif isinstance(module, nn.Conv2d | nn.Linear):
            for name, weight in list(module.named_parameters(recurse=False)):
                setattr(module, name, nn.Parameter(weight.bfloat16(), requires_grad=False))


class _Float32Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return linear(input.float(), self.weight, self.bias)


def _behaviour(network: Network, sample: Tensor, gradients: bool) -> tuple[Tensor, Any]:
    """The logits and, if wanted, the input gradient of a fixed mixture of them."""
    images = sample.detach().requires_grad_(gradients)
    logits = network(images)
    if not logits.requires_grad or not gradients:
        return logits.detach(), None
    mixture = torch.arange(logits.shape[1], device=logits.device).cos()
    (gradient,) = torch.autograd.grad((logits * mixture).sum(), images, allow_unused=True)
    return logits.detach(), gradient


def _agree(found: tuple[Tensor, Any], expected: tuple[Tensor, Any], within: _Tolerance) -> bool:
    (logits, gradient), (true_logits, true_gradient) = found, expected
    # Predictions depend on the differences between logits, however large their mean is.
    spread = (true_logits - true_logits.mean(1, keepdim=True)).norm()
    if not (logits - true_logits).norm() <= within.logit_error * spread:
        return False
    if true_gradient is None:
        return True
    if not (scale := true_gradient.abs().max()):
        return not gradient.any()
    cosine = F.cosine_similarity(gradient.flatten() / scale, true_gradient.flatten() / scale, 0)
    return bool(cosine >= within.gradient_cosine)
