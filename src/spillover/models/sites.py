"""Places in a network where features can be read or changed."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from spillover.errors import InputError
from spillover.models.network import Network

HEAD = "head"
UNPOOLED = "unpooled"
_CANDIDATES_LISTED = 16


@dataclass(frozen=True)
class Site:
    """The output, or the input, of one call of the module at `path` in the backbone."""

    path: str
    call: int = 0
    before: bool = False


@dataclass(frozen=True)
class Call:
    """One call of a module, as seen in a forward pass."""

    path: str
    number: int
    linear: bool
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]


def trace(network: Network, images: Tensor) -> list[Call]:
    """Each call from a tensor to a tensor, in the order in which the calls end."""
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


def find_head(calls: list[Call], classes: int) -> Call | None:
    """The last linear layer, if it gives a score for each class."""
    last = next((call for call in reversed(calls) if call.linear), None)
    outputs = (classes, 1) if classes == 2 else (classes,)
    return last if last and last.output_shape[1] in outputs else None


def find_site(calls: list[Call], name: str, classes: int) -> Site:
    """`head` is the last linear layer's input, `unpooled` the last map, a path its output."""
    if name == HEAD:
        found = find_head(calls, classes)
    elif name == UNPOOLED:
        found = next((call for call in reversed(calls) if _pools(call, calls)), None)
    else:
        found = next((call for call in reversed(calls) if call.path == name), None)
    if found:
        return Site(found.path, found.number, before=name in (HEAD, UNPOOLED))
    paths = list(dict.fromkeys(call.path for call in calls if call.path))
    shallow = sorted(paths, key=lambda path: -path.count("."))[-_CANDIDATES_LISTED:]
    candidates = ", ".join(path for path in paths if path in shallow) or "none, as it has no layers"
    raise InputError(
        f"The site {name!r} was not found in this network. Name the module whose output holds the "
        f"features, as in site=NAME. Candidates: {candidates}."
    )


def _pools(call: Call, calls: list[Call]) -> bool:
    """Whether a layer without sublayers turns a feature map into one value a channel."""
    is_map = len(call.input_shape) == 4 and call.input_shape[1] > 3
    if not is_map or torch.Size(call.output_shape[2:]).numel() > 1:
        return False
    inner = f"{call.path}." if call.path else ""
    return not any(other.linear and other.path.startswith(inner) for other in calls)


@contextmanager
def editing(network: Network, site: Site, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Pass the features at `site` through `edit`, for one forward pass."""
    module = network.backbone.get_submodule(site.path)
    numbers = count()

    def edit_input(_module: nn.Module, inputs: tuple[Any, ...]) -> Any:
        return (edit(inputs[0]), *inputs[1:]) if next(numbers) == site.call else None

    def edit_output(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        return edit(output) if next(numbers) == site.call else None

    with (
        module.register_forward_pre_hook(edit_input)
        if site.before
        else module.register_forward_hook(edit_output)
    ):
        yield
