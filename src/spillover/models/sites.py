"""Places in a network where features can be read or changed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spillover.models.encoders.head import EMBEDDING, CosineHead
from spillover.models.network import Network
from spillover.support.errors import InputError

HEAD = "head"
UNPOOLED = "unpooled"
MIDDLE = "middle"
_CANDIDATES_LISTED = 16
# The share of ResNet-18's or -50's layers that lies before the end of `layer2`.
_MIDDLE_DEPTH = 0.45

Place = Literal["output", "input", "instead", "attention"]
Edit = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Site:
    """One call of the module at `path` in the backbone.

    An edit gets its output, its input, or the attention probabilities that it computes; `instead`,
    the edit gets the input and gives the output.
    """

    path: str
    call: int = 0
    at: Place = "output"


@dataclass(frozen=True)
class Call:
    """One call of a module, as seen in a forward pass."""

    path: str
    number: int
    linear: bool
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]


class SiteMap:
    """A network's modules, and their calls from a tensor to a tensor in the order that they end.

    Paths are the network's own. Those of its sites start with `prefix`, its place in an ensemble.
    """

    def __init__(self, network: Network, sample: Tensor, prefix: str = "") -> None:
        assert network.classes is not None
        self.modules = dict(network.backbone.named_modules())
        self.calls = _trace(network, sample)
        self.input_side = min(network.input_size or sample.shape[2:])
        self._classes, self._prefix = network.classes.count, prefix

    def site(self, path: str, call: int = 0, at: Place = "output") -> Site:
        return Site(f"{self._prefix}.{path}".strip("."), call, at)

    @property
    def head(self) -> Site | None:
        """The input of an encoder's head, or of a last linear layer that scores each class."""
        for call in self.calls:
            if isinstance(self.modules[call.path], CosineHead):
                return self.site(call.path, call.number, "input")
        last = next((call for call in reversed(self.calls) if call.linear), None)
        outputs = (2, 1) if self._classes == 2 else (self._classes,)
        if last and (last.output_shape[1:] or last.output_shape)[0] in outputs:
            return self.site(last.path, last.number, "input")
        return None

    def find(self, names: str) -> Site:
        """`head`, `embedding`, `unpooled`, `middle` or a module's output.

        Of `a|b`, it is the first that exists. A plain classifier's embedding is its head's input.
        """
        for name in names.split("|"):
            if site := self.head if name == HEAD else self._named(name):
                return site
        paths = list(dict.fromkeys(call.path for call in self.calls if call.path))
        shallow = sorted(paths, key=lambda path: -path.count("."))[-_CANDIDATES_LISTED:]
        candidates = ", ".join(path for path in paths if path in shallow)
        raise InputError(
            f"The site {names!r} was not found in this network. Name the module whose output holds "
            f"the features, as in site=NAME. Candidates: {candidates or 'none'}."
        )

    def _named(self, name: str) -> Site | None:
        if name == UNPOOLED:
            pool = self._pooling()
            return self.site(pool.path, pool.number, "input") if pool else None
        path = "layer2" if name == MIDDLE else name
        found = next((call for call in reversed(self.calls) if call.path == path), None)
        found = found or (self._halfway() if name == MIDDLE else None)
        if not found:
            return self.head if name == EMBEDDING else None
        return self.site(found.path, found.number)

    def _pooling(self) -> Call | None:
        """The layer without weights that turns the last map into one value a channel."""
        maps = [at for at, call in enumerate(self.calls) if _area(call.output_shape) > 1]
        pools = [
            call
            for call in self.calls[max(maps, default=-1) + 1 :]
            if _area(call.input_shape) and not self._layers_in(call.path)
        ]
        # Where the last map is a single pixel, any of them will do.
        return max(pools[::-1], key=lambda call: _area(call.input_shape) > 1, default=None)

    def _halfway(self) -> Call | None:
        """Of the largest blocks that hold at most half the layers, the one that ends midway."""
        total = self._layers_in("")
        depths = accumulate(call.linear for call in self.calls)
        ends = {
            call: abs(depth / total - _MIDDLE_DEPTH)
            for call, depth in zip(self.calls, depths, strict=True)
            if 0 < depth < total
            and self._layers_in(call.path) <= total / 2
            and self._layers_in(call.path.rpartition(".")[0]) > total / 2
        }
        return min(reversed(ends), key=ends.__getitem__, default=None)

    def _layers_in(self, path: str) -> int:
        inside = f"{path}." if path else ""
        return sum(call.linear and f"{call.path}.".startswith(inside) for call in self.calls)


def _area(shape: tuple[int, ...]) -> int:
    """A feature map's height × width, or 0 for anything else."""
    return shape[2] * shape[3] if len(shape) == 4 else 0


def _trace(network: Network, images: Tensor) -> list[Call]:
    calls: list[Call] = []
    numbers: Counter[str] = Counter()
    paths = {module: path for path, module in network.backbone.named_modules()}

    def record(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        path = paths[module]
        if inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor):
            linear = isinstance(module, nn.Linear | nn.Conv2d)
            calls.append(Call(path, numbers[path], linear, inputs[0].shape, output.shape))
        numbers[path] += 1

    with ExitStack() as hooks, torch.no_grad():
        for module in paths:
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(record))
        network(images)
    return calls


@contextmanager
def editing(network: Network, edits: Iterable[tuple[Site, Edit]]) -> Iterator[None]:
    """Pass the features at each site through its edit, for one forward pass."""
    with ExitStack() as undo:
        for site, edit in edits:
            _install(network.backbone.get_submodule(site.path), site, edit, undo)
        yield


def _install(module: nn.Module, site: Site, edit: Edit, undo: ExitStack) -> None:
    call, plain = -1, module.forward

    def before(_module: nn.Module, inputs: tuple[Any, ...]) -> Any:
        nonlocal call
        call += 1
        return (edit(inputs[0]), *inputs[1:]) if (call, site.at) == (site.call, "input") else None

    def after(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        return edit(output) if call == site.call else None

    def forward(*inputs: Any, **options: Any) -> Any:
        if call != site.call:
            return plain(*inputs, **options)
        if site.at == "instead":
            return edit(inputs[0])
        with _EditedAttention(edit):
            return plain(*inputs, **options)

    undo.enter_context(module.register_forward_pre_hook(before))
    if site.at == "output":
        undo.enter_context(module.register_forward_hook(after))
    elif site.at != "input":
        own = vars(module)
        if "forward" in own:
            undo.callback(own.update, forward=plain)
        else:
            undo.callback(own.pop, "forward")
        own["forward"] = forward


class _EditedAttention(TorchFunctionMode):
    """Edits each softmax, and spells out fused attention so that it has one."""

    def __init__(self, edit: Edit) -> None:
        super().__init__()
        self._edit = edit

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        run = self._attend if func is F.scaled_dot_product_attention else func
        result = run(*args, **(kwargs or {}))
        return self._edit(result) if func in (F.softmax, torch.softmax, Tensor.softmax) else result

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, **options: Any
    ) -> Tensor:
        scores = (query * (options.get("scale") or query.shape[-1] ** -0.5)) @ key.mT
        if options.get("is_causal"):
            attn_mask = torch.ones_like(scores, dtype=torch.bool).tril()
        if attn_mask is not None:
            hides = attn_mask.dtype == torch.bool
            scores = scores.where(attn_mask, -torch.inf) if hides else scores + attn_mask
        return self._edit(scores.softmax(-1)) @ value
