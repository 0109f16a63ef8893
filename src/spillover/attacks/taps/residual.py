"""Other passes through residual networks. None adds a pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spillover.attacks.parts import Part, Rows, Tap
from spillover.attacks.taps.backward import BackwardTap, rewired
from spillover.models.sites import Site, SiteMap
from spillover.models.surrogate import Surrogate
from spillover.support.specs import Positive, Probability
from spillover.support.tensors import each_image, mean_size

_RESNET_DECAY, _DENSENET_DECAY = 0.2, 0.5
_POOL_SIDE, _POOL_STRIDE, _POOL_PADDING = _STEM_POOL = 3, 2, 1


def _blocks(layout: SiteMap, start: str | None = None) -> list[str]:
    """The paths of timm's or torchvision's residual blocks, from `start` on."""
    paths = [
        path
        for path, module in layout.modules.items()
        if type(module).__name__ in ("BasicBlock", "Bottleneck")
        and {f"{path}.conv1", f"{path}.bn2"} <= layout.modules.keys()
    ]
    return list(dropwhile(lambda path: start and not f".{path}".endswith(f".{start}"), paths))


def _end_of_branch(layout: SiteMap, block: str) -> Site:
    return layout.site(f"{block}.bn3" if f"{block}.bn3" in layout.modules else f"{block}.bn2")


def _relus(layout: SiteMap, block: str) -> list[Site]:
    """Each call of a block's own ReLUs. The last one follows the addition."""
    return [
        layout.site(call.path, call.number, "instead")
        for call in layout.calls
        if call.path.rpartition(".")[0] == block and type(layout.modules[call.path]) is nn.ReLU
    ]


@dataclass(frozen=True)
class SGM(BackwardTap):
    """Scales the gradient through each residual branch by `gamma`, but in a stage's first block.

    By default it is 0.2 in a ResNet and 0.5 in a DenseNet. With `optional=true`, any other
    surrogate is attacked without it. Example: `sgm:gamma=0.5`.

    Wu et al., "Skip Connections Matter: On the Transferability of Adversarial Examples Generated
    with ResNets".
    """

    gamma: Probability | None = None
    optional: bool = False

    needs = "the blocks of timm's or torchvision's ResNets or DenseNets"

    def sites_in(self, layout: SiteMap) -> Iterator[Site]:
        for block in _blocks(layout):
            if not block.endswith(".0"):
                yield layout.site(f"{block}.conv1", at="input")
        for path, module in layout.modules.items():
            if type(module).__name__ in ("DenseLayer", "_DenseLayer"):
                yield layout.site(f"{path}.conv2", at="input")

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        usual = _RESNET_DECAY if rows.site.path.endswith("conv1") else _DENSENET_DECAY
        gamma = usual if self.gamma is None else self.gamma
        return rewired(features, lambda gradient: gamma * gradient)


@dataclass(frozen=True)
class Soften(Tap):
    """Scales each residual branch by `keep`, from `layer3` on.

    The late blocks add what is most particular to one network. On a surrogate that is not a timm
    or torchvision ResNet, it does nothing.
    """

    keep: Probability = 0.6

    def sites(self, surrogate: Surrogate) -> Sequence[Site]:
        return [
            _end_of_branch(layout, block)
            for layout in surrogate.layouts
            for block in _blocks(layout, "layer3.0")
        ]

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        return self.keep * features


@dataclass(frozen=True)
class _FromBlock(BackwardTap):
    start: str = "layer3.1"

    @property
    def needs(self) -> str:  # type: ignore[override]
        return f"a timm or torchvision ResNet's block {self.start} (the setting `start`) with ReLUs"

    def conflict(self, other: Part) -> str | None:
        return "both replace the ReLUs' derivative" if isinstance(other, _FromBlock) else None


@dataclass(frozen=True)
class LinBP(_FromBlock):
    """From the block `start` on, ReLUs inside a branch pass the gradient unchanged.

    Each branch's gradient is then rescaled to the L2 norm that it would ordinarily have.

    Guo et al., "Backpropagating Linearly Improves Transferability of Adversarial Examples".
    """

    def sites_in(self, layout: SiteMap) -> Iterator[Site]:
        for block in _blocks(layout, self.start):
            if inner := _relus(layout, block)[:-1]:
                entry = layout.site(f"{block}.conv1", at="input")
                yield from (entry, *inner, _end_of_branch(layout, block))

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        # The branch is cut out of the graph, so that it can be run backward in both ways.
        if rows.site.at == "input":
            rows.scratch[self.name] = features, features.detach().requires_grad_(), set()
        entry, cut, modes = rows.scratch[self.name]
        if rows.site.at == "input":
            return cut  # type: ignore[no-any-return]
        if rows.site.at == "instead":
            active = features > 0
            return rewired(features, lambda g: g if "linear" in modes else g * active, F.relu)

        def backward(gradient: Tensor) -> Tensor:
            (ordinary,) = torch.autograd.grad(features, cut, gradient, retain_graph=True)
            modes.add("linear")
            (linear,) = torch.autograd.grad(features, cut, gradient)
            return _at_norm_of(ordinary, linear)

        return rewired(entry, backward, lambda _: features.detach().clone())


def _at_norm_of(model: Tensor, gradient: Tensor) -> Tensor:
    # Scaled first, since the squares of a faint gradient underflow.
    scale = each_image(mean_size(gradient), gradient)
    wanted, own = ((each / scale).flatten(1).norm(dim=1) for each in (model, gradient))
    return gradient * each_image((wanted / own).nan_to_num(0), gradient)


@dataclass(frozen=True)
class BPA(_FromBlock):
    """From the block `start` on, ReLU's derivative is SiLU's.

    The stem's max-pool spreads its gradient over each window by softmax(`temperature` · window).

    Wang et al., "Rethinking the Backward Propagation for Adversarial Transferability".
    """

    temperature: Positive = 10.0

    def sites_in(self, layout: SiteMap) -> Iterator[Site]:
        relus = [site for block in _blocks(layout, self.start) for site in _relus(layout, block)]
        for path, pool in layout.modules.items():
            in_stem = relus and path.endswith("maxpool") and isinstance(pool, nn.MaxPool2d)
            if in_stem and (pool.kernel_size, pool.stride, pool.padding) == _STEM_POOL:
                yield layout.site(path, at="instead")
        yield from relus

    def __call__(self, features: Tensor, rows: Rows) -> Tensor:
        values = features.detach()
        if rows.site.path.endswith("maxpool"):
            pooled = F.max_pool2d(values, *_STEM_POOL)
            return rewired(
                features, partial(self._spread, values, pooled), lambda _: pooled.clone()
            )
        return rewired(features, lambda g: torch.ops.aten.silu_backward(g, values), F.relu)

    def _spread(self, values: Tensor, pooled: Tensor, gradient: Tensor) -> Tensor:
        padded = F.pad(values, (_POOL_PADDING,) * 4, value=-torch.inf)
        # For each place in a window: the pixels that hold that place in all the windows.
        down, across = (
            [slice(at, at + _POOL_STRIDE * count, _POOL_STRIDE) for at in range(_POOL_SIDE)]
            for count in pooled.shape[2:]
        )
        places = list(product(down, across))
        weights = [(padded[:, :, y, x] - pooled).mul_(self.temperature).exp_() for y, x in places]
        share, spread = gradient / sum(weights), torch.zeros_like(padded)
        for (y, x), weight in zip(places, weights, strict=True):
            spread[:, :, y, x].addcmul_(weight, share)
        return F.pad(spread, (-_POOL_PADDING,) * 4)
